#include "cli/map/pool_log.hpp"

#include <sysexits.h>

#include <algorithm>

#include "base/text.hpp"
#include "cli/command.hpp"
#include "protocol/line_splitter.hpp"
#include "worker/launching/streams.hpp"
#include "worker/printing/diagnostics.hpp"

namespace procpool::cli {
namespace {

constexpr std::size_t most_remembered = 65536;

std::size_t hash_of_output(std::string_view text) {
    return std::hash<std::string_view>()(trim(text));
}

// The hash of TEXT, if the line is "TIME warn  default[PID] output: TEXT".
std::optional<std::size_t> output_in(std::string_view line) {
    const std::size_t colon = line.find(": ");
    if (colon == std::string_view::npos || !line.substr(0, colon).ends_with(" output")) return {};
    return hash_of_output(line.substr(colon + 2));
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
    const auto output = output_in(line);
    held_.push_back({Clock::now() + (output ? delay : Duration()), std::string(line), output});
    held_bytes_ += line.size();
}

void PoolLog::leave_out(const Error& reported) {
    const std::string_view said = reported.worker_stderr();
    // Cut and spelled as in the log.
    const auto note = [this](std::string_view line) { remember(hash_of_output(printable(line))); };
    protocol::LineSplitter lines;
    lines.feed(said, note);
    lines.finish(note);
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
