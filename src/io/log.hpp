#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "config/settings.hpp"
#include "io/line_writer.hpp"

namespace procpool::io {

using Level = config::LogLevel;

// Something that happened. Empty fields are left out.
struct Record {
    Level level;
    std::string_view event;
    std::string_view pool{};
    int pid = 0;
    std::string_view reason{};
    std::string_view message{};
    std::string_view id{};  // Of the call that it is about.
};

// A record as JSON logs and events show it.
using Fields = std::vector<std::pair<std::string_view, std::variant<std::string, std::int64_t>>>;
Fields fields_of(const Record& record);

// For a warning that may come with every request.
class Throttle {
public:
    bool allows(Time now) {
        if (now < quiet_until_) return false;
        quiet_until_ = now + 10s;
        return true;
    }

private:
    Time quiet_until_{};
};

class Log : Pinned {
public:
    // With `owns_stderr` the log file becomes stderr too, so a crash leaves its last words there.
    explicit Log(bool owns_stderr);

    // Also reopens the file. After a failure, all is as it was.
    Outcome configure(const config::SupervisorSettings& settings);

    // Logs an event, and hands it to the follower whatever its level.
    void event(const Record& record);
    // Whole lines that a worker printed. They cost the loop one copy, however many there are.
    void output(std::string_view pool, int pid, std::string_view lines, Level level = Level::warn,
                std::string_view id = {});

    void follow(std::function<void(const Record&)> follower) { follower_ = std::move(follower); }
    [[nodiscard]] std::uint64_t lost() const { return writer_.lost(); }

private:
    // Makes a line. It is copied to the writer's thread.
    struct Format {
        config::LogFormat kind = config::LogFormat::text;

        std::string operator()(const Record& record, const std::string& time) const;
    };

    void report_losses();
    void write(const Record& record);

    Format format_;
    int fd_;
    LineWriter writer_;
    Level level_ = Level::info;
    std::function<void(const Record&)> follower_;
    std::uint64_t reported_lost_ = 0;
};

}  // namespace procpool::io
