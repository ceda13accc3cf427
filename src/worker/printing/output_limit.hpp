#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "base/units.hpp"
#include "io/loop.hpp"

namespace procpool::worker {

// How much of what a confined worker prints is logged: so much for each call, or in each period.
class OutputLimit : Pinned {
public:
    static constexpr std::size_t most_lines = 1000;
    static constexpr std::size_t most_bytes = 128 * kibibyte;
    static constexpr Duration period = 10s;

    // It is told how much was dropped, with the id of the call that printed it.
    using Report = std::function<void(const std::string& message, const std::string& call)>;

    OutputLimit(io::Loop& loop, Report report)
        : report_(std::move(report)), timer_(loop, [this] { renew(); }) {}

    // Those of the whole lines that may be logged.
    std::string_view admit(std::string_view lines, std::string_view call);
    // Reports what was dropped, and allows as much again.
    void renew();

private:
    struct Amount {
        std::size_t lines = 0;
        std::size_t bytes = 0;
    };

    Report report_;
    Amount logged_;
    Amount dropped_;
    std::string call_;
    io::Timer timer_;
};

}  // namespace procpool::worker
