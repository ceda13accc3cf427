#include "gateway/flow.hpp"

namespace procpool::gateway {

void Flow::source_changed(bool readable, bool end_is_due) {
    if (ended() || source_ == Source::ending) return;
    if (readable) source_ = Source::readable;
    if (end_is_due) source_ = Source::ending;
}

void Flow::sink_has_room() {
    if (sink_ == Sink::full) sink_ = Sink::ready;
}

void Flow::end_source() {
    if (!ended()) source_ = Source::ended;
}

bool Flow::flush(Endpoint& sink) {
    const std::size_t gone = write(sink, unsent_.view());
    unsent_.consume(gone);
    return gone > 0;
}

std::string_view Flow::take(Endpoint& source, std::span<char> buffer) {
    if (has_unsent()) return {};
    if (holds_back()) {
        const std::size_t count = held_back_.view().copy(buffer.data(), buffer.size());
        held_back_.consume(count);
        return {buffer.data(), count};
    }
    if (source_ != Source::readable && source_ != Source::ending) return {};
    const io::Transfer read = source.read(buffer);
    const bool emptied =
        read.count == 0 || (read.count < buffer.size() && source.short_read_empties());
    if (emptied && source_ == Source::readable) source_ = Source::quiet;
    if (read.ended) source_ = read.error == 0 ? Source::ended : Source::reset;
    return {buffer.data(), read.count};
}

void Flow::give(Endpoint& sink, std::string_view bytes) {
    unsent_.append(bytes.substr(write(sink, bytes)));
}

void Flow::pass_end(Endpoint& sink) {
    if (!complete() || sink_ == Sink::told_of_end || sink_gone()) return;
    sink_ = Sink::told_of_end;
    sink.end_writing();
}

void Flow::replay(std::string_view bytes) {
    sink_ = Sink::ready;
    unsent_.clear();
    unsent_.append(bytes);
}

// Returns how much need not be kept.
std::size_t Flow::write(Endpoint& sink, std::string_view bytes) {
    if (bytes.empty() || sink_ == Sink::full) return 0;
    const io::Transfer written = sink_gone() ? io::Transfer{.ended = true} : sink.write(bytes);
    if (written.count == 0) sink_ = written.ended ? Sink::gone : Sink::full;
    return written.ended ? bytes.size() : written.count;
}

}  // namespace procpool::gateway
