#pragma once

#include <functional>

#include "io/background.hpp"
#include "worker/sighting.hpp"

namespace procpool::worker {

// A loop worker's eyes. Tests give it others.
class Watcher : Pinned {
public:
    using Done = std::function<void(const Sighting&)>;

    virtual ~Watcher() = default;
    [[nodiscard]] virtual Seen look() const = 0;
    [[nodiscard]] virtual io::Background::Job survey(pid_t leader, StreamNames streams,
                                                     Done done) = 0;
};

// Surveys off the loop, and keeps a sentry where it last found the worker in a read.
class ProcWatcher final : public Watcher {
public:
    explicit ProcWatcher(io::Background& thread) : thread_(thread) {}

    [[nodiscard]] Seen look() const override { return sentry_.look(); }

    io::Background::Job survey(pid_t leader, StreamNames streams, Done done) override {
        return thread_.run(
            [leader, streams = std::move(streams)] { return worker::survey(leader, streams); },
            [this, done = std::move(done)](const Sighting& sighting) {
                if (sighting.plain) sentry_ = Sentry(sighting.posts);
                done(sighting);
            });
    }

private:
    io::Background& thread_;
    Sentry sentry_;
};

}  // namespace procpool::worker
