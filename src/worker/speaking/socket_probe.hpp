#pragma once

#include <functional>
#include <string>

#include "base/byte_queue.hpp"
#include "base/units.hpp"
#include "config/settings.hpp"
#include "io/watch.hpp"

namespace procpool::worker {

// Asks a server whether it is well, on a connection of its own: --probe or --probe-http.
class SocketProbe : Pinned {
public:
    // Only so much of an answer is looked at.
    static constexpr std::size_t longest_answer = 64 * kibibyte;

    // A problem says what the server did, in words that follow its name.
    using Verdict = std::function<void(const Outcome&)>;

    SocketProbe(io::Loop& loop, const config::PoolSettings& settings, Verdict verdict);

    // The verdict comes from the loop.
    void begin(const Address& address, Duration timeout);
    void cancel();

private:
    void on_ready();
    // Nothing, until enough has come.
    [[nodiscard]] std::optional<Outcome> judge(bool ended) const;
    void conclude(const Outcome& outcome);
    [[nodiscard]] const char* flag() const { return settings_.probe ? "--probe" : "--probe-http"; }

    const config::PoolSettings& settings_;
    Verdict verdict_;
    io::Watch socket_;
    io::Timer timeout_;
    ByteQueue request_;
    std::string answer_;
    std::optional<Problem> if_time_runs_out_;  // Until there is a verdict.
};

}  // namespace procpool::worker
