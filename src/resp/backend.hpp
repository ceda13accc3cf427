#pragma once

#include <functional>
#include <vector>

#include "lending/running_pool.hpp"

namespace procpool::resp {

// What the commands ask of the supervisor, besides workers.
class Backend {
public:
    using Ended = std::function<void(const std::optional<Failure>&)>;
    using Workers = std::function<void(const std::vector<io::Fields>&)>;
    using Text = std::function<void(std::string)>;

    // Whether a stop has come so far that calls are refused.
    [[nodiscard]] virtual bool refusing() const = 0;
    [[nodiscard]] virtual std::vector<io::Fields> calls() const = 0;
    [[nodiscard]] virtual io::Fields status(const lending::RunningPool& pool) const = 0;
    // These two call back now or later, unless the job is dropped first.
    [[nodiscard]] virtual io::Background::Job metrics(Text done) = 0;
    [[nodiscard]] virtual io::Background::Job workers(std::shared_ptr<lending::RunningPool> pool,
                                                      Workers done) = 0;

    virtual void resize(lending::RunningPool& pool, std::size_t size, std::size_t max_overflow,
                        lending::Done done) = 0;
    // Of all pools, if `pool` is empty.
    virtual void reload(std::string pool, Ended ended) = 0;
    // `stopped` is called once the last worker is gone.
    virtual void stop(std::string_view cause, io::Callback stopped) = 0;

protected:
    ~Backend() = default;
};

}  // namespace procpool::resp
