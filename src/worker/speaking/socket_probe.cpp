#include "worker/speaking/socket_probe.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.hpp"
#include "config/http.hpp"
#include "io/socket.hpp"
#include "io/transfer.hpp"

namespace procpool::worker {
namespace {

// A server whose answer is cut off tends to log an error, so it gets this long to finish.
constexpr Duration time_to_finish = 1s;

bool is_good_status(std::string_view line) {
    const auto words = split(line, ' ');
    return words.size() > 1 && words[0].starts_with("HTTP/") && parse_count(words[1], 200, 399);
}

}  // namespace

SocketProbe::SocketProbe(io::Loop& loop, const config::PoolSettings& settings, Verdict verdict)
    : settings_(settings),
      verdict_(std::move(verdict)),
      socket_(loop, [this](io::Readiness) { on_ready(); }),
      timeout_(loop, [this] {
          if (socket_) on_ready();  // The supervisor may have been the one that stalled.
          if (timeout_.pending()) return;
          socket_.close();
          if (const auto problem = std::exchange(if_time_runs_out_, {})) verdict_(*problem);
      }) {}

void SocketProbe::begin(const Address& address, Duration timeout) {
    cancel();
    socket_.open(io::connect_to(address));
    if (!socket_) {
        if_time_runs_out_ = system_problem(fmt::format("did not take a connection for {}", flag()));
        return timeout_.set_after({});
    }
    if (settings_.probe) {
        request_.append(*settings_.probe);
        if (!settings_.probe->ends_with('\n')) request_.append("\n");
    } else if (const auto target = config::parse_probe_target(settings_.probe_http)) {
        request_.append(fmt::format(
            "GET {} HTTP/1.1\r\nHost: {}\r\nUser-Agent: procpool\r\nConnection: close\r\n\r\n",
            target->path, target->host));
    }
    if_time_runs_out_ = {
        fmt::format("did not answer {} within {}", flag(), format_duration(timeout))};
    timeout_.set_after(timeout);
    socket_.want({.read = true, .write = true});
}

void SocketProbe::cancel() {
    socket_.close();
    timeout_.cancel();
    request_.clear();
    answer_.clear();
    if_time_runs_out_.reset();
}

void SocketProbe::on_ready() {
    const io::Transfer written = io::write_some(socket_.fd(), request_.view());
    request_.consume(written.ended ? request_.size() : written.count);
    const io::Chunk chunk(socket_.fd());
    chunk.ended ? socket_.close() : socket_.want({.read = true, .write = !request_.empty()});
    if (!if_time_runs_out_) return;
    answer_ += chunk.bytes().substr(0, longest_answer - answer_.size());
    if (const auto outcome = judge(chunk.ended || answer_.size() == longest_answer)) {
        conclude(*outcome);
    }
}

std::optional<Outcome> SocketProbe::judge(bool ended) const {
    const auto wrong = [&](std::string_view what) {
        return Problem{what.empty() ? fmt::format("closed the connection of {} unanswered", flag())
                                    : fmt::format("answered {} with {}", flag(), quote(what))};
    };
    const std::string_view first_line = chomp(first_line_with_end(answer_));
    if (!settings_.probe && (ended || contains(answer_, "\n")) && !is_good_status(first_line)) {
        return wrong(first_line);
    }
    const auto& expected = settings_.probe_reply;
    const bool has_come = settings_.probe ? !answer_.empty() : ended || contains(answer_, "\n");
    const auto matches = [&](std::string_view line) { return expected->matches(chomp(line)); };
    if (has_come && (!expected || std::ranges::any_of(split(chomp(answer_), '\n'), matches))) {
        return Outcome();
    }
    return ended ? std::optional<Outcome>(wrong(answer_)) : std::nullopt;
}

void SocketProbe::conclude(const Outcome& outcome) {
    if_time_runs_out_.reset();
    timeout_.set_after(time_to_finish);
    verdict_(outcome);
}

}  // namespace procpool::worker
