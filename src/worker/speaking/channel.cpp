#include "worker/speaking/channel.hpp"

#include "io/transfer.hpp"
#include "worker/launching/streams.hpp"

namespace procpool::worker {

Channel::Channel(io::Loop& loop, Listener& listener)
    : listener_(listener),
      input_(loop, [this](io::Readiness) { write(); }),
      output_(loop, [this](io::Readiness) { read(); }) {}

Outcome Channel::open(const config::PoolSettings& settings, Launch& launch) {
    auto ends = make_stdio_streams(settings, launch);
    if (!ends) return ends.problem();
    confined_ = settings.sandbox;
    input_.open(std::move(ends->input));
    output_.open(std::move(ends->output));
    memory_ = std::move(ends->memory);
    listen();
    return {};
}

// ---- Into the worker

void Channel::write() {
    if (outgoing_.end() - outgoing_.written() > io::Chunk::capacity)
        input_width_.widen(input_.fd());
    const io::Transfer transfer = io::write_some(input_.fd(), outgoing_.next(io::most_pieces));
    outgoing_.wrote(transfer.count);
    input_.want({.write = !transfer.ended && !outgoing_.empty()});
    if (transfer.ended) return listener_.on_closed(End::input);
    if (!outgoing_.empty()) return;
    listener_.on_all_written();
    if (input_ && quick_reads_.worth_trying()) quick_reads_.record(read() > 0);
}

std::size_t Channel::write_first(std::size_t most) {
    std::string first;
    for (const auto piece : outgoing_.next(3)) first += piece.substr(0, most - first.size());
    const std::size_t count = io::write_some(input_.fd(), first).count;
    outgoing_.wrote(count);
    return count;
}

void Channel::stop_writing() {
    cut_short_ = cut_short_ || !outgoing_.empty();
    outgoing_.drop();
    input_.want({});
}

std::uint64_t Channel::read_so_far() const {
    return outgoing_.written() - std::min(outgoing_.written(), unread_bytes(input_.fd()));
}

bool Channel::has_no_reader() const {
    return input_ && (io::poll_now(input_.fd(), 0) & POLLERR) != 0;
}

std::uint64_t Channel::read_at_most() const {
    // A stranger's code could run its request and leave the pipe looking as full as before, to be
    // run again. One byte, as FirstRead offers, is nobody's code.
    const bool may_lie = confined_ && outgoing_.written() > 1;
    return has_no_reader() && !may_lie ? read_so_far() : outgoing_.written();
}

// ---- Out of it

// Returns how much there was to read.
std::size_t Channel::read() {
    const std::size_t most = output_ ? listener_.appetite() : 0;
    if (most == 0) {
        output_.want({});
        return 0;
    }
    const io::Chunk chunk(output_.fd(), most);
    if (chunk.ended) end_output();
    if (chunk.count == io::Chunk::capacity) output_width_.widen(output_.fd());
    if (chunk.count > 0) listener_.on_output(chunk.bytes());
    return chunk.count;
}

// Never up to the end of the stream: something that left the group may hold it open.
void Channel::drain() {
    drain_stream(output_.fd(), [this] { return read(); });
}

std::string Channel::take(std::size_t most) {
    if (!output_) return {};
    const io::Chunk chunk(output_.fd(), most);
    if (chunk.ended) end_output();
    return std::string(chunk.bytes());
}

void Channel::end_output() {
    output_.close();
    listener_.on_closed(End::output);
}

}  // namespace procpool::worker
