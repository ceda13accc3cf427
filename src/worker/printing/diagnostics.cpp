#include "worker/printing/diagnostics.hpp"

#include "worker/launching/streams.hpp"

namespace procpool::worker {

Diagnostics::Diagnostics(io::Loop& loop, Transcript::Reader& reader, Callbacks callbacks)
    : pipe_(loop,
            [this](io::Readiness) {
                if (callbacks_.readable) callbacks_.readable();
                read();
            }),
      transcript_(reader),
      callbacks_(std::move(callbacks)) {}

Result<Fd> Diagnostics::open() {
    auto pipe = make_pipe();
    if (!pipe) return pipe.problem();
    pipe_.open(std::move(pipe->reader));
    pipe_.want({.read = true});
    return std::move(pipe->writer);
}

void Diagnostics::drain() {
    drain_stream(pipe_.fd(), [this] { return read(); });
    transcript_.finish();
}

std::size_t Diagnostics::read() {
    if (!pipe_) return 0;
    const io::Chunk chunk(pipe_.fd(), transcript_.portion());
    if (chunk.ended) pipe_.close();
    in_use_ = in_use_ || chunk.count > 0;
    remember(chunk.bytes());
    transcript_.feed(chunk.bytes());
    return chunk.count;
}

void Diagnostics::remember(std::string_view bytes) {
    tail_ += bytes.substr(bytes.size() - std::min(bytes.size(), tail_limit));
    tail_.erase(0, tail_.size() - std::min(tail_.size(), tail_limit));
}

void Diagnostics::forget(bool always_drain) {
    // A reply can be read ahead of the stderr that came before it.
    if (in_use_ || always_drain) drain();
    tail_.clear();
    if (in_use_ && callbacks_.forgotten) callbacks_.forgotten();
}

std::string Diagnostics::tail() const { return std::string(chomp(tail_)); }

}  // namespace procpool::worker
