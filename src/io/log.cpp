#include "io/log.hpp"

#include <fmt/format.h>

#include <array>
#include <ctime>

#include "base/fd.hpp"
#include "base/text.hpp"
#include "io/json.hpp"
#include "protocol/line_splitter.hpp"

namespace procpool::io {
namespace {

const char* name(Level level) {
    constexpr std::array names{"debug", "info", "warn", "error"};
    return names.at(static_cast<std::size_t>(level));
}

using WallTime = std::chrono::system_clock::time_point;

std::string timestamp(WallTime time = WallTime::clock::now()) {
    const std::time_t seconds = WallTime::clock::to_time_t(time);
    std::tm parts{};
    std::array<char, 32> text{};
    std::strftime(text.data(), text.size(), "%FT%T", ::gmtime_r(&seconds, &parts));
    return fmt::format("{}.{:03}Z", text.data(), time.time_since_epoch() % 1s / 1ms);
}

Fields fields_at(const Record& record, const std::string& time) {
    Fields fields{
        {"time", time}, {"level", name(record.level)}, {"event", std::string(record.event)}};
    if (!record.pool.empty()) fields.emplace_back("pool", std::string(record.pool));
    if (record.pid != 0) fields.emplace_back("pid", record.pid);
    if (!record.id.empty()) fields.emplace_back("id", std::string(record.id));
    if (!record.reason.empty()) fields.emplace_back("reason", std::string(record.reason));
    if (!record.message.empty()) fields.emplace_back("message", std::string(record.message));
    if (const CallEnd* ending = record.ending) {
        if (!ending->caller.empty()) fields.emplace_back("caller", ending->caller);
        fields.emplace_back("code", std::string(ending->code));
        fields.emplace_back("wait_ms", ending->waited / 1ms);
        fields.emplace_back("run_ms", ending->ran / 1ms);
        if (!ending->details.empty()) fields.emplace_back("details", ending->details);
        if (!ending->output.empty()) fields.emplace_back("stderr", ending->output);
    }
    return fields;
}

}  // namespace

Fields fields_of(const Record& record) { return fields_at(record, timestamp()); }

Log::Log(bool owns_stderr)
    : fd_(owns_stderr ? STDERR_FILENO : ::fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0)), writer_(fd_) {}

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
    wants_good_calls_ = settings.log_calls;
    format_.kind = settings.log_format;
    format_.shows_ids = !avoids_repeats();  // No other line would have the same id.
    return {};
}

void Log::event(const Record& record) {
    write(record);
    if (follower_) follower_(record);
}

void Log::call(const Record& record) {
    if (follower_) follower_(record);
    if (record.level < level_) return;
    // Errors have more room than output and other calls, but leave some for the other events.
    const std::size_t quarters = record.level == Level::error ? 3 : 2;
    if (writer_.backlog() >= LineWriter::backlog_limit / 4 * quarters) return writer_.count_lost(1);
    report_losses();
    const CallEnd& end = *record.ending;
    writer_.write(
        sizeof end + record.id.size() + record.message.size() + end.details.size() +
            end.output.size(),
        [format = format_, time = WallTime::clock::now(), level = record.level,
         pool = std::string(record.pool), pid = record.pid, message = std::string(record.message),
         id = std::string(record.id), end](const LineWriter::Emit& emit) {
            emit(format({level, "call", pool, pid, {}, message, id, &end}, timestamp(time)));
        });
}

void Log::output(std::string_view pool, int pid, std::string_view lines, Level level,
                 std::string_view id) {
    if (level < level_) return;
    // Only half of the room, so that a flood does not crowd out the events.
    if (writer_.backlog() >= LineWriter::backlog_limit / 2) {
        return writer_.count_lost(count_lines(lines));
    }
    report_losses();
    writer_.write(lines.size(),
                  [format = format_, level, time = timestamp(), pool = std::string(pool), pid,
                   id = std::string(id), text = std::string(lines)](const LineWriter::Emit& emit) {
                      protocol::LineSplitter().feed(text, [&](std::string_view line) {
                          if (!line.empty()) {
                              emit(format({level, "output", pool, pid, {}, line, id}, time));
                          }
                      });
                  });
}

void Log::report_losses() {
    const std::uint64_t count = lost() - reported_lost_;
    if (count == 0) return;
    reported_lost_ += count;
    const auto note = fmt::format("{} lines could not be logged", count);
    writer_.write(format_({.level = Level::warn, .event = "lost", .message = note}, timestamp()));
}

void Log::write(const Record& record) {
    if (record.level < level_) return;
    if (writer_.backlog() >= LineWriter::backlog_limit) return writer_.count_lost(1);
    report_losses();
    writer_.write(format_(record, timestamp()));
}

std::string Log::Format::operator()(const Record& record, const std::string& time) const {
    if (kind == config::LogFormat::json) return to_json(fields_at(record, time));
    std::string line = fmt::format("{} {:5} ", time, name(record.level));
    if (!record.pool.empty()) {
        line += record.pool;
        line += record.pid != 0 ? fmt::format("[{}] ", record.pid) : " ";
    }
    if (shows_ids && !record.id.empty()) line += "id=" + printable(record.id) + ' ';
    line += record.event;
    if (!record.reason.empty()) line += fmt::format(" ({})", record.reason);
    const CallEnd* ending = record.ending;
    if (ending != nullptr) {
        if (!ending->caller.empty()) line += " caller=" + ending->caller;
        line += fmt::format(" code={} wait_ms={} run_ms={}", ending->code, ending->waited / 1ms,
                            ending->ran / 1ms);
    }
    if (!record.message.empty()) line += ": " + printable(record.message);
    if (ending == nullptr) return line;
    if (!ending->details.empty()) line += "; details: " + fold(ending->details);
    if (!ending->output.empty()) line += "; stderr: " + fold(ending->output);
    return line;
}

}  // namespace procpool::io
