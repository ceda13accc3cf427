#include "worker/diagnostics.hpp"

#include "io/transfer.hpp"

namespace procpool::worker {

Diagnostics::Diagnostics(io::Loop& loop, OnLine on_line)
    : on_line_(std::move(on_line)), pipe_(loop, [this](io::Readiness) { read(); }) {}

Result<Fd> Diagnostics::open() {
    auto pipe = make_pipe();
    if (!pipe) return pipe.problem();
    pipe_.open(std::move(pipe->reader));
    pipe_.want({.read = true});
    return std::move(pipe->writer);
}

void Diagnostics::drain() {
    for (int i = 0; i < reads_to_drain && read(); ++i) {
    }
    lines_.finish(on_line_);
}

bool Diagnostics::read() {
    if (!pipe_) return false;
    const io::Chunk chunk(pipe_.fd());
    if (chunk.ended) pipe_.close();
    in_use_ = true;
    remember(chunk.bytes());
    lines_.feed(chunk.bytes(), on_line_);
    return chunk.count > 0;
}

void Diagnostics::remember(std::string_view bytes) {
    tail_ += bytes.substr(bytes.size() - std::min(bytes.size(), tail_limit));
    tail_.erase(0, tail_.size() - std::min(tail_.size(), tail_limit));
}

void Diagnostics::forget() {
    // A reply can be read ahead of the stderr that came before it.
    if (in_use_) drain();
    tail_.clear();
}

std::string Diagnostics::tail() const { return printable(chomp(tail_)); }

}  // namespace procpool::worker
