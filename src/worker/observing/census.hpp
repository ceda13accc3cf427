#pragma once

#include <functional>
#include <list>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/reason.hpp"
#include "config/settings.hpp"
#include "io/background.hpp"
#include "worker/observing/usage.hpp"

namespace procpool::worker {

// Measures the workers' process groups, in rounds, on one thread. A round takes those that have a
// limit, and those that somebody has asked about. While there are neither, it sleeps.
class Census : Pinned {
public:
    // While it is kept, the group is known.
    using Watch = std::shared_ptr<void>;
    // It is told what the group did, as in "grew to 12M", for as long as that is so.
    using Exceeded = std::function<void(Reason, std::string)>;
    enum class Detail { resident, proportional };

    explicit Census(io::Loop& loop) : thread_(loop), timer_(loop, [this] { begin_round(); }) {}

    // A `confined` group is also past its memory limit if its open files cannot all be seen.
    [[nodiscard]] Watch watch(pid_t group, const config::Limits& limits, Exceeded exceeded,
                              bool confined = false);

    // Calls back once these groups have been measured anew, unless the job is dropped first.
    [[nodiscard]] io::Background::Job await_reading(std::vector<pid_t> groups, Detail detail,
                                                    io::Callback callback);
    // Both are from the last reading. The second is 0 if it is not known.
    [[nodiscard]] std::uint64_t resident(pid_t group) const;
    [[nodiscard]] std::uint64_t proportional(pid_t group) const;
    // As resident(), but with the leader's own part read anew, if there is time for that.
    std::uint64_t estimate(pid_t group);

    // Tells whether every process of the group is asleep.
    [[nodiscard]] io::Background::Job ask_if_asleep(pid_t group, std::function<void(bool)> done);

private:
    // What a round takes to the thread, and brings back.
    struct Reading {
        config::Limits limits;
        bool confined = false;
        bool wants_proportional = false;
        Usage usage{};
        std::uint64_t proportional = 0;
        Time measured_at = Time::min();
        int times_unseen = 0;  // In a row.
    };
    using Readings = std::map<pid_t, Reading>;

    struct Group {
        Reading reading;
        Exceeded exceeded;
        bool wanted = false;  // For the next round.
        // The numbers of rounds.
        std::uint64_t known_after = 0;
        std::uint64_t resident_in = 0;
        std::uint64_t proportional_in = 0;
    };
    struct Request {
        std::vector<pid_t> groups;  // Those that are still to be measured.
        Detail detail;
        std::uint64_t after_round;
        std::weak_ptr<io::Callback> callback;
    };

    static Readings measure(Readings readings, const std::vector<pid_t>& other_workers);
    static void enforce(const Reading& reading, const Exceeded& exceeded);

    [[nodiscard]] Group* find(pid_t group) const;
    void want_round();
    void begin_round();
    void end_round(Readings& readings);
    void answer_requests();

    std::map<pid_t, Group*> groups_;
    std::list<Request> requests_;
    std::uint64_t rounds_ = 0;  // That have begun.
    Time next_estimate_{};
    io::Background thread_;
    io::Background::Job round_;
    io::Timer timer_;
};

}  // namespace procpool::worker
