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

// How a call ended.
struct CallEnd {
    std::string_view code;  // A literal.
    Duration waited{};
    Duration ran{};
    std::string details{};
    std::string output{};  // The end of the worker's stderr.
    std::string caller{};  // The name of its token.
};

// Something that happened. Empty fields are left out.
struct Record {
    Level level;
    std::string_view event;
    std::string_view pool{};
    int pid = 0;
    std::string_view reason{};
    std::string_view message{};
    std::string_view id{};  // Of the call that it is about.
    const CallEnd* ending = nullptr;
};

// A record as JSON logs and events show it.
using Fields = std::vector<std::pair<std::string_view, std::variant<std::string, std::int64_t>>>;
Fields fields_of(const Record& record);

// For a warning that may come with every request.
class Throttle {
public:
    static constexpr Duration period = 10s;

    Throttle() = default;
    explicit Throttle(std::size_t most) : most_(most) {}

    bool allows(Time now) {
        if (now >= period_ends_) {
            period_ends_ = now + period;
            asked_ = 0;
        }
        return ++asked_ <= most_;
    }
    // Whether the last was the first of its period not to be allowed.
    [[nodiscard]] bool just_closed() const { return asked_ == most_ + 1; }

private:
    std::size_t most_ = 1;  // In a period.
    std::size_t asked_ = 0;
    Time period_ends_{};
};

class Log : Pinned {
public:
    // With `owns_stderr` the log file becomes stderr too, so a crash leaves its last words there.
    explicit Log(bool owns_stderr);

    // Also reopens the file. After a failure, all is as it was.
    Outcome configure(const config::SupervisorSettings& settings);

    // Logs an event, and hands it to the follower whatever its level.
    void event(const Record& record);
    // The same for a record with an ending. Its line is made on the writer's thread.
    void call(const Record& record);
    // For a supervisor whose one client reports each failure itself, to the same person.
    void leave_calls_to_client() { client_reports_ = true; }
    // Whether to leave out all else that this client reports too. Whoever asks for more than
    // warnings wants the whole log.
    [[nodiscard]] bool avoids_repeats() const { return client_reports_ && level_ >= Level::warn; }
    [[nodiscard]] bool wants_failed_calls() const { return !client_reports_ || wants_good_calls_; }
    [[nodiscard]] bool wants_good_calls() const { return wants_good_calls_; }
    // Whole lines that a worker printed. They cost the loop one copy, however many there are.
    void output(std::string_view pool, int pid, std::string_view lines, Level level = Level::warn,
                std::string_view id = {});

    void follow(std::function<void(const Record&)> follower) { follower_ = std::move(follower); }
    [[nodiscard]] std::uint64_t lost() const { return writer_.lost(); }

private:
    // Makes a line. It is copied to the writer's thread.
    struct Format {
        config::LogFormat kind = config::LogFormat::text;
        bool shows_ids = true;  // In a text log.

        std::string operator()(const Record& record, const std::string& time) const;
    };

    void report_losses();
    void write(const Record& record);

    Format format_;
    bool client_reports_ = false;
    bool wants_good_calls_ = false;
    int fd_;
    LineWriter writer_;
    Level level_ = Level::info;
    std::function<void(const Record&)> follower_;
    std::uint64_t reported_lost_ = 0;
};

}  // namespace procpool::io
