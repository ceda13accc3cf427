#pragma once

#include <poll.h>

#include <unordered_map>
#include <vector>

#include "cli/map/job.hpp"
#include "cli/map/route.hpp"
#include "procpool/connection.hpp"

namespace procpool::cli {

// One connection to a supervisor, and the jobs that await their replies on it.
class Lane {
public:
    struct Answer {
        JobPointer job;
        Value reply;
    };

    explicit Lane(Connection connection);

    // Whether a supervisor has answered. A balancer accepts a connection even with none behind it.
    [[nodiscard]] bool greeted() const { return stage_ != Stage::greeting; }
    [[nodiscard]] bool has_room(std::size_t depth) const;
    // Whether the supervisor is stopping, and has answered every job.
    [[nodiscard]] bool finished() const { return stage_ == Stage::closing && sent_.empty(); }

    void send(JobPointer job, const Route& route);
    // Asks for the jobs that still wait for a worker. Each comes back as a refusal.
    void withdraw();
    // Sends what it can, and says what to wait for.
    pollfd flush();
    // The next answer, if one has come. Throws Error once the connection has ended.
    std::optional<Answer> receive();
    // For a lane whose `receive` has thrown.
    std::vector<JobPointer> take_unanswered();

private:
    enum class Stage { greeting, open, closing };

    Connection connection_;
    Stage stage_ = Stage::greeting;
    std::vector<std::string_view> words_;
    std::int64_t commands_ = 0;
    std::unordered_map<std::int64_t, JobPointer> sent_;  // By the number of the command.
};

}  // namespace procpool::cli
