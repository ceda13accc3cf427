#include "cli/map/dispatcher.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace procpool::cli {
namespace {

constexpr Duration short_pause = 100ms;
constexpr auto patience_with_socket = 10s;
// A turn ends after this many bytes of replies, so that its caller can see if it holds too much.
constexpr std::size_t replies_in_a_turn = 4 * mebibyte;

}  // namespace

Dispatcher::Dispatcher(Route route, JobQueue& jobs)
    : route_(std::move(route)), jobs_(jobs), lanes_(route_.lanes) {
    if (route_.connection) lanes_[0].lane.emplace(std::move(*route_.connection));
}

void Dispatcher::turn(std::span<pollfd> others, Duration longest_wait) {
    now_ = Clock::now();
    if (jobs_.take_withdrawal()) withdraw();
    send();
    polled_.clear();
    for (LaneState& state : lanes_) {
        if (!state.lane && state.retry_at <= now_) connect(state);
        polled_.push_back(state.lane ? state.lane->flush() : pollfd{-1, 0, 0});
        if (!state.lane || !state.lane->greeted() || jobs_.paused(now_)) {
            longest_wait = std::min(longest_wait, short_pause);
        }
        if (state.unread) longest_wait = {};
    }
    polled_.insert(polled_.end(), others.begin(), others.end());
    const auto milliseconds = std::chrono::ceil<std::chrono::milliseconds>(longest_wait).count();
    ::poll(polled_.data(), polled_.size(),
           longest_wait >= forever ? -1 : static_cast<int>(milliseconds));
    std::ranges::copy(std::span(polled_).subspan(lanes_.size()), others.begin());

    now_ = Clock::now();
    if (connected()) last_connected_ = now_;
    for (std::size_t i = 0; i < lanes_.size(); ++i) {
        if (lanes_[i].unread || (polled_[i].revents & ~POLLOUT) != 0) receive(lanes_[i]);
    }
    check_supervisor_is_there();
}

void Dispatcher::connect(LaneState& state) {
    if (route_.socket.empty() || jobs_.stopped()) return;
    try {
        state.lane.emplace(Connection(route_.socket));
    } catch (const Error&) {
        state.retry_at = now_ + short_pause;
    }
}

void Dispatcher::withdraw() {
    for (LaneState& state : lanes_) {
        if (state.lane) state.lane->withdraw();
    }
}

// Gives each lane a job in turn, since the lanes may lead to different hosts.
void Dispatcher::send() {
    for (std::size_t full = 0; full < lanes_.size() && jobs_.may_send(now_);) {
        LaneState& state = lanes_[next_lane_++ % lanes_.size()];
        if (!state.lane || !state.lane->has_room(route_.depth)) {
            ++full;
            continue;
        }
        full = 0;
        state.lane->send(jobs_.take_to_send(), route_);
    }
}

void Dispatcher::receive(LaneState& state) {
    try {
        std::size_t bytes = 0;
        while (bytes < replies_in_a_turn) {
            auto answer = state.lane->receive();
            if (!answer) break;
            auto& [job, reply] = *answer;
            if (reply.type == Value::Type::error) {
                jobs_.failed(std::move(job), Error::from(reply), now_);
            } else {
                bytes += reply.text.size();
                jobs_.replied(std::move(job), std::move(reply.text));
            }
        }
        state.unread = bytes >= replies_in_a_turn;
        if (state.lane->finished()) state = {.retry_at = now_ + short_pause};
    } catch (const Error& error) {
        for (JobPointer& job : state.lane->take_unanswered()) {
            jobs_.failed(std::move(job), error, now_);
        }
        state = {.retry_at = now_ + short_pause};
    }
}

bool Dispatcher::connected() const {
    return std::ranges::any_of(
        lanes_, [](const LaneState& state) { return state.lane && state.lane->greeted(); });
}

void Dispatcher::check_supervisor_is_there() {
    if (jobs_.stopped() || !jobs_.has_unsent() || connected()) return;
    if (route_.socket.empty()) {
        if (!lanes_[0].lane)
            jobs_.give_up({Code::no_supervisor, "the private supervisor has gone"});
    } else if (now_ - last_connected_ >= patience_with_socket) {
        jobs_.give_up(
            {Code::no_supervisor, fmt::format("nothing has served {} for {} seconds", route_.socket,
                                              patience_with_socket.count())});
    }
}

}  // namespace procpool::cli
