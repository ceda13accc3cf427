#include "supervisor/token_watch.hpp"

#include <fmt/format.h>

#include "config/http.hpp"

namespace procpool::supervisor {
namespace {

constexpr Duration between_readings = 1s;
// A change counts once it has stood for this long, so that half of a token is never one.
constexpr Duration time_to_settle = 250ms;

}  // namespace

TokenWatch::TokenWatch(io::Loop& loop, io::Log& log, config::HttpSettings& settings)
    : log_(log), settings_(settings), reader_(loop), timer_(loop, [this] { read(); }) {}

void TokenWatch::restart() {
    job_ = {};
    latest_ = taken_up_ = {.tokens = settings_.tokens};
    settings_.token_file.empty() ? timer_.cancel() : timer_.set_after(between_readings);
}

void TokenWatch::read() {
    job_ = reader_.run(
        [path = settings_.token_file] {
            const auto tokens = config::read_tokens(path);
            return tokens ? Reading{.tokens = *tokens}
                          : Reading{.problem = tokens.problem().message};
        },
        [this](Reading reading) { on_read(std::move(reading)); });
}

void TokenWatch::on_read(Reading reading) {
    const bool settled = reading == latest_;
    latest_ = std::move(reading);
    if (settled && latest_ != taken_up_) take_up(latest_);
    timer_.set_after(settled ? between_readings : time_to_settle);
}

void TokenWatch::take_up(const Reading& reading) {
    taken_up_ = reading;
    if (!reading.problem.empty()) {
        return log_.event({.level = io::Level::warn,
                           .event = "tokens",
                           .message = "the old tokens still count: " + reading.problem});
    }
    settings_.tokens = reading.tokens;
    log_.event({.level = io::Level::info,
                .event = "tokens",
                .message = fmt::format("--http-token-file now has {}", reading.tokens.size())});
}

}  // namespace procpool::supervisor
