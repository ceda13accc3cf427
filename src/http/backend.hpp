#pragma once

#include "lending/running_pool.hpp"

namespace procpool::http {

// What requests ask of the supervisor, besides workers.
class Backend {
public:
    [[nodiscard]] virtual const config::SupervisorSettings& settings() const = 0;
    [[nodiscard]] virtual bool stopping() const = 0;
    // Calls back now or later, unless the job is dropped first.
    [[nodiscard]] virtual io::Background::Job metrics(std::function<void(std::string)> done) = 0;
    [[nodiscard]] virtual io::Fields status(const lending::RunningPool& pool) const = 0;

protected:
    ~Backend() = default;
};

}  // namespace procpool::http
