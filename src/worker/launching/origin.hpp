#pragma once

#include <sys/types.h>

#include <array>
#include <memory>
#include <string>
#include <vector>

#include "base/pinned.hpp"
#include "worker/launching/directories.hpp"
#include "worker/launching/launch.hpp"

namespace procpool::worker {

// Closing them kills the worker's group; see embedded/kill_pipe_linux.hpp.
using KillPipes = std::array<Pipe, 2>;

// In the order in which the worker gets them.
inline std::vector<int> ends_of(const KillPipes& pipes) {
    return {pipes[0].reader.get(), pipes[0].writer.get(), pipes[1].reader.get(),
            pipes[1].writer.get()};
}

struct Exit {
    int status = 0;
    int signal = 0;
    std::string launch_failure{};  // Why the program never ran.
    bool timed_out = false;        // Whether that was for lack of time.
    std::string output{};          // The end of what a template that failed had printed.

    [[nodiscard]] bool clean() const { return status == 0 && signal == 0; }
    [[nodiscard]] std::string describe() const;
};

// The first process of a worker, which leads its group and is the supervisor's child. Destroying
// this only stops the reports; if the process still runs, the reaper will collect it.
class Leader : Pinned {
public:
    // Only the event loop calls these, and neither may destroy the leader.
    class Observer {
    public:
        // The program runs.
        virtual void on_executed() = 0;
        // It has been reaped, or will never exist.
        virtual void on_exit(Exit exit) = 0;

    protected:
        ~Observer() = default;
    };

    virtual ~Leader() = default;
    // 0 until the process exists.
    [[nodiscard]] virtual pid_t pid() const = 0;
};

// Where the processes of one program come from.
class Origin : Pinned {
public:
    virtual ~Origin() = default;

    // The process must have armed the kill pipes before the program runs; see
    // embedded/launcher_main_linux.cpp. Their descriptors stay open for as long as the leader
    // has no pid. An origin that may keep a start waiting gives each stage a time limit of its own.
    virtual Result<std::unique_ptr<Leader>> start(Launch launch, const KillPipes& kill_pipes,
                                                  Leader::Observer& observer) = 0;
    // For the worker that is about to be started.
    virtual Result<std::string> make_directory(Directories& directories,
                                               const std::optional<config::User>& owner) {
        return directories.make(owner);
    }
    // Few starts will follow, if any, so it should keep nothing running between them.
    virtual void wind_down() {}
    // 0 unless it has a template.
    [[nodiscard]] virtual pid_t template_pid() const { return 0; }
};

}  // namespace procpool::worker
