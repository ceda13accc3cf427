#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <thread>

#include "base/pinned.hpp"
#include "base/units.hpp"

namespace procpool::io {

// Writes lines to a descriptor from a thread of its own. A descriptor shared with other processes
// must not be made non-blocking, and a disk cannot be, yet neither may stall the loop.
class LineWriter : Pinned {
public:
    static constexpr std::size_t backlog_limit = 2 * mebibyte;

    using Emit = std::function<void(std::string_view line)>;
    using Render = std::function<void(const Emit&)>;

    // The descriptor must stay open for as long as the process lives.
    explicit LineWriter(int fd);
    // Waits some seconds for the backlog to be written, unless that has stalled.
    ~LineWriter();

    // The bytes that wait. The caller keeps them near `backlog_limit`.
    [[nodiscard]] std::size_t backlog() const;
    void write(std::string line);
    // Lines that are made on the writer's thread, from so many bytes.
    void write(std::size_t bytes, Render render);

    void count_lost(std::uint64_t lines);
    // Lines lost to a full backlog or a failed write.
    [[nodiscard]] std::uint64_t lost() const;

private:
    struct Shared;
    std::shared_ptr<Shared> shared_;  // The thread outlives this if its write never returns.
    std::thread thread_;
};

}  // namespace procpool::io
