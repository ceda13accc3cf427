#pragma once

#include <condition_variable>
#include <memory>
#include <string_view>
#include <thread>

#include "base/pinned.hpp"
#include "base/units.hpp"

namespace procpool::io {

// Writes lines to a descriptor from a thread of its own. A descriptor shared with other processes
// must not be made non-blocking, and a disk cannot be, yet neither may stall the loop.
class LineWriter : Pinned {
public:
    static constexpr std::size_t backlog_limit = mebibyte;

    // The descriptor must stay open for as long as the process lives.
    explicit LineWriter(int fd);
    // Gives the backlog a second to be written.
    ~LineWriter();

    // If not, the next line is counted as lost, and need not be made.
    [[nodiscard]] bool admit_line();
    void write(std::string_view line);
    // Lines lost to a full backlog or a failed write.
    [[nodiscard]] std::uint64_t lost() const;

private:
    struct Shared;
    std::shared_ptr<Shared> shared_;  // The thread outlives this if its write never returns.
    std::thread thread_;
};

}  // namespace procpool::io
