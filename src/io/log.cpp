#include "io/log.hpp"

#include <fmt/core.h>

#include <array>
#include <ctime>

#include "base/fd.hpp"
#include "base/text.hpp"

namespace procpool::io {
namespace {

const char* name(Level level) {
    return std::array{"debug", "info", "warn", "error"}.at(static_cast<std::size_t>(level));
}

std::string timestamp() {
    timespec time{};
    ::clock_gettime(CLOCK_REALTIME, &time);
    std::tm parts{};
    std::array<char, 32> text{};
    std::strftime(text.data(), text.size(), "%FT%T", ::gmtime_r(&time.tv_sec, &parts));
    return fmt::format("{}.{:03}Z", text.data(), time.tv_nsec / 1'000'000);
}

}  // namespace

Fields fields_of(const Record& record) {
    Fields fields{
        {"time", timestamp()}, {"level", name(record.level)}, {"event", std::string(record.event)}};
    if (!record.pool.empty()) fields.emplace_back("pool", std::string(record.pool));
    if (record.pid != 0) fields.emplace_back("pid", record.pid);
    if (!record.reason.empty()) fields.emplace_back("reason", std::string(record.reason));
    if (!record.message.empty()) fields.emplace_back("message", std::string(record.message));
    return fields;
}

Log::Log(ToJson to_json, bool owns_stderr)
    : to_json_(to_json),
      fd_(owns_stderr ? STDERR_FILENO : ::fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0)),
      writer_(fd_) {}

Outcome Log::configure(const config::SupervisorSettings& settings) {
    const char* path = settings.log_file.c_str();
    // O_NONBLOCK, so that a FIFO with no reader is an error and not a hang.
    const Fd file(*path == '\0'
                      ? ::fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0)
                      : ::open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NONBLOCK, 0640));
    // The writer's thread keeps the same number, and so needs no telling.
    if (!file || ::dup3(file.get(), fd_, fd_ == STDERR_FILENO ? 0 : O_CLOEXEC) < 0) {
        return system_problem("cannot open the log " + settings.log_file);
    }
    level_ = settings.log_level;
    format_ = settings.log_format;
    return {};
}

void Log::event(const Record& record) {
    write(record);
    if (follower_) follower_(record);
}

void Log::output(std::string_view pool, int pid, std::string_view line) {
    write({.level = Level::warn, .event = "output", .pool = pool, .pid = pid, .message = line});
}

void Log::write(const Record& record) {
    if (record.level < level_ || !writer_.admit_line()) return;
    if (const std::uint64_t total = lost(); total > reported_lost_) {
        const auto note = fmt::format("{} lines could not be logged", total - reported_lost_);
        reported_lost_ = total;
        writer_.write(format({.level = Level::warn, .event = "lost", .message = note}));
    }
    writer_.write(format(record));
}

std::string Log::format(const Record& record) const {
    if (format_ == config::LogFormat::json) return to_json_(fields_of(record));
    std::string line = fmt::format("{} {:5} ", timestamp(), name(record.level));
    if (!record.pool.empty()) {
        line += record.pool;
        line += record.pid != 0 ? fmt::format("[{}] ", record.pid) : " ";
    }
    line += record.event;
    if (!record.reason.empty()) line += fmt::format(" ({})", record.reason);
    if (!record.message.empty()) line += ": " + printable(record.message);
    return line;
}

}  // namespace procpool::io
