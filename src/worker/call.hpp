#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/failure.hpp"
#include "base/time.hpp"

namespace procpool::worker {

struct Reply {
    std::string bytes{};
    std::string type{};  // Its Content-Type, if the worker named one.
};

// A failure here is a call that ran and failed, and leaves its worker fit for more.
using Answer = Result<Reply, Failure>;

enum class Purpose { call, probe, reset };

// Names a call within one worker.
using CallNumber = std::uint64_t;

// How far a call has come with the worker that has it. It starts afresh if the call moves.
struct Progress {
    CallNumber number = 0;
    // The call's places among all the bytes that go to the worker, once it is on its way.
    static constexpr std::uint64_t unsent = UINT64_MAX;
    std::uint64_t start = unsent;
    std::uint64_t end = unsent;

    Reply reply{};  // As much as has come.
    // Set if the call can run out of time by itself, and leave the worker to the other calls.
    std::optional<Duration> own_limit{};
    Time deadline = forever;
    bool ahead = false;  // It was written before the call in front of it had been answered.
    bool abandoned = false;
    bool overdue = false;  // It was given up at --call-timeout.
    bool paused = false;
    std::size_t overrun = 0;  // The bytes of the parts that came while it was paused.
    bool unread = false;      // The worker has failed, and certainly never read the request.

    [[nodiscard]] bool sent() const { return start != unsent; }
};

// The record of one call, which its sender shares with the worker that has it. lending::CallRecord
// adds what only the sender needs, and owns the text that is viewed here.
struct Call : Progress {
    // Hears what the worker makes of the call. As for an Observer, only the event loop calls these.
    class Listener {
    public:
        // The call was behind another, which has just been answered.
        virtual void on_begun(Time now) = 0;
        // A piece of the reply to a call that streams.
        virtual void on_part(std::string part) = 0;
        virtual void on_answer(Answer answer) = 0;
        // The call is out of time, though the worker is still at it. It should be abandoned.
        virtual void on_given_up(const Failure& failure) = 0;
        // The call was abandoned before the worker saw it, and is over.
        virtual void on_dropped() = 0;
        // A shared worker is still at the abandoned call, past --drain-timeout.
        virtual void on_stuck() = 0;

    protected:
        ~Listener() = default;
    };

    std::string_view request{};         // It has passed Framing::check.
    std::string_view id{};              // The call's name, for the log.
    std::string about_json{};           // For a worker that takes parameters.
    std::optional<Duration> timeout{};  // The caller's own, in place of the pool's.
    bool streams = false;
    Purpose purpose = Purpose::call;
    Listener* listener = nullptr;  // None for a probe or a reset, or once the sender has let go.
};

}  // namespace procpool::worker
