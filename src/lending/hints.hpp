#pragma once

#include <set>
#include <string>

#include "io/log.hpp"
#include "io/loop.hpp"
#include "pool/actions.hpp"
#include "worker/worker.hpp"

namespace procpool::lending {

// Notices mistakes in a pool's settings that no error points to, and logs what to try.
class Hints : Pinned {
public:
    Hints(io::Log& log, std::string pool) : log_(log), pool_(std::move(pool)) {}

    // What a worker has to say. Each text is logged once, and only so many.
    void pass_on(pid_t pid, const std::string& hint);
    void output_came() { late_deaths_ = 0; }
    void program_changed() {
        told_of_size_ = false;
        passed_on_.clear();
    }

    // A limit on memory that the program is above before it has done anything.
    void too_large_unused(pid_t pid, std::uint64_t size, std::uint64_t limit);

    // Overflow workers that are killed, only to be started again.
    void overflow_started();

    void retired(const worker::Worker& worker, const pool::Retire& retire,
                 const worker::Fault& fault);

private:
    static constexpr std::size_t most_passed_on = 16;

    // A worker that was taken for ready while it loaded, and then died.
    void died_late();
    // Workers that are slow to load and are often replaced, which forks would not be.
    void replaced(const worker::Worker& worker, Reason reason);
    void give(pid_t pid, std::string_view hint);

    io::Log& log_;
    std::string pool_;
    std::set<std::string> passed_on_;
    bool told_of_size_ = false;
    Time last_overflow_ = Time::min();
    Time quiet_until_ = Time::min();
    int restarts_ = 0;
    std::uint64_t late_deaths_ = 0;
    Time slow_starts_since_ = Time::min();
    int slow_starts_ = 0;
    bool told_of_preload_ = false;
};

}  // namespace procpool::lending
