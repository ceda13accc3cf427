#include "cli/map/pool_log.hpp"

#include <sysexits.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "cli/command.hpp"
#include "io/json.hpp"
#include "io/log.hpp"
#include "worker/diagnostics.hpp"
#include "worker/streams.hpp"

namespace procpool::cli {
namespace {

constexpr std::size_t most_remembered = 65536;

// By way of JSON, in which the log has replaced the bytes that are not UTF-8.
std::size_t hash_of_output(std::string_view line) {
    return std::hash<std::string>()(io::text_to_json(trim(line)));
}

bool tells_of_a_call(const nlohmann::json& record) {
    constexpr auto in_a_call = std::to_array<std::string_view>(
        {"crashed", "call_timeout", "bad_reply", "stray_output", "closed_stream"});
    const std::string kind = record.value("event", "");
    if (kind == "call") return true;
    // Any other error, such as a failed start, may fail no line.
    if (record.value("level", "") == "error") return false;
    // A limit that refuses calls is mostly map's own doing, when it takes them back.
    return kind == "limit" ||
           (kind == "retire" && std::ranges::count(in_a_call, record.value("reason", "")) > 0);
}

std::string as_log_text(const nlohmann::json& record) {
    const auto text = [&](const char* field) { return record.value(field, ""); };
    const auto level = std::ranges::find(io::level_names, text("level")) - io::level_names.begin();
    return io::as_text({static_cast<io::Level>(level), text("event"), text("pool"),
                        record.value("pid", 0), text("reason"), text("message")},
                       text("time"));
}

}  // namespace

Fd PoolLog::open() {
    Pipe pipe = require(make_pipe(), EX_OSERR);
    pipe_ = std::move(pipe.reader);
    return std::move(pipe.writer);
}

void PoolLog::read() {
    const auto chunk =
        read_all(pipe_.get(), std::max<std::size_t>(1, worker::unread_bytes(pipe_.get())) - 1);
    if (!chunk || chunk->empty()) return pipe_.close();
    unfinished_ += *chunk;
    const auto lines = split(unfinished_, '\n');
    std::for_each(lines.begin(), lines.end() - 1, [this](std::string_view line) { take(line); });
    unfinished_ = std::string(lines.back());
}

void PoolLog::take(std::string_view line) {
    Entry entry{.due = Clock::now(), .line = std::string(line), .output = {}};
    // What is not a record is the supervisor's last words.
    if (const auto record = nlohmann::json::parse(line, nullptr, false); record.is_object()) {
        const bool failed_start =
            record.value("event", "") == "retire" && record.value("level", "") == "error";
        if (tells_of_a_call(record) || (failed_start && !program_works_)) return;
        entry.line = as_log_text(record);
        if (record.value("event", "") == "output") {
            entry.output = hash_of_output(record.value("message", ""));
            entry.due += delay;
        }
    }
    held_bytes_ += entry.line.size();
    held_.push_back(std::move(entry));
}

void PoolLog::leave_out(const Error& reported) {
    const std::string_view said = reported.worker_stderr();
    if (said.empty()) return;
    for (const std::string_view line : split(said, '\n')) remember(hash_of_output(line));
    folds_output_ |= said.size() > worker::Diagnostics::tail_limit / 2;
}

void PoolLog::remember(std::size_t output) {
    if (reported_.size() == most_remembered) reported_.clear();
    reported_.insert(output);
}

Duration PoolLog::until_due() const {
    if (held_.empty()) return forever;
    if (held_bytes_ > most_held || !pipe_) return {};
    return std::max(Duration(), std::chrono::ceil<Duration>(held_.front().due - Clock::now()));
}

void PoolLog::print_due() {
    std::string text;
    for (; until_due() == Duration(); held_.pop_front()) {
        const auto& [due, line, output] = held_.front();
        held_bytes_ -= line.size();
        if (output && reported_.contains(*output)) continue;
        if (output && folds_output_) remember(*output);
        text.append(line).push_back('\n');
    }
    write_all(STDERR_FILENO, text);
}

void PoolLog::finish() {
    for (print_due(); pipe_; print_due()) read();
}

}  // namespace procpool::cli
