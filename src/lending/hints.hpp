#pragma once

#include <functional>
#include <string>
#include <vector>

#include "io/log.hpp"
#include "io/loop.hpp"
#include "worker/worker.hpp"

namespace procpool::lending {

// Notices mistakes in a pool's settings that no error points to, and logs what to try.
class Hints : Pinned {
public:
    using Workers = std::function<std::vector<const worker::Worker*>()>;

    Hints(io::Loop& loop, io::Log& log, std::string pool, Workers workers);

    // A worker that buffers its output: silent, and waiting for more input.
    void output_is_due();
    void output_came();
    void program_changed() { heard_ = told_of_size_ = false; }

    // A worker that was taken for ready while it loaded, and then died.
    void died_late();

    // A limit on memory that the program is above before it has done anything.
    void too_large_unused(pid_t pid, std::uint64_t size, std::uint64_t limit);

    // Overflow workers that are killed, only to be started again.
    void overflow_retired() { last_overflow_ = io::now(); }
    void overflow_started();

    // Workers that are slow to load and are often replaced, which forks would not be.
    void retired(const worker::Worker& worker, Reason reason);

private:
    void look_for_buffering();
    void give(pid_t pid, std::string_view hint);

    io::Log& log_;
    std::string pool_;
    Workers workers_;
    io::Timer silence_;
    bool heard_ = false;
    bool told_of_size_ = false;
    pid_t suspect_ = 0;
    Time last_overflow_ = Time::min();
    Time quiet_until_ = Time::min();
    int restarts_ = 0;
    std::uint64_t late_deaths_ = 0;
    Time slow_starts_since_ = Time::min();
    int slow_starts_ = 0;
    bool told_of_preload_ = false;
};

}  // namespace procpool::lending
