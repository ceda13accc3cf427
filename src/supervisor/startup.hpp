#pragma once

#include <map>
#include <string>

#include "lending/pools.hpp"

namespace procpool::supervisor {

// Follows the first pools until each works, and tells whoever started the supervisor.
class Startup : Pinned {
public:
    // Told when every pool is established, or as soon as one cannot be.
    using Report = std::function<void(const Outcome&)>;

    Startup(io::Log& log, lending::Pools& pools, std::string socket, Report report);

private:
    [[nodiscard]] std::string status() const;
    void on_verdict(const std::string& pool, const Outcome& outcome);

    io::Log& log_;
    lending::Pools& pools_;
    std::string socket_;
    Report report_;
    std::size_t undecided_;
    std::size_t working_ = 0;
    std::map<std::string, std::string> failing_;  // With why.
    bool told_of_failure_ = false;
};

}  // namespace procpool::supervisor
