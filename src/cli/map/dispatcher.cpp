#include "cli/map/dispatcher.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "protocol/error_groups.hpp"

namespace procpool::cli {
namespace {

constexpr Duration short_pause = 100ms;
// Longer than a pool's longest back-off, so that one bad moment does not fail the whole input.
constexpr auto patience_with_pool = 5s;
constexpr auto patience_with_socket = 10s;
// A smaller request fits in the least --max-buffered.
constexpr std::size_t large_request = 128 * kibibyte;
// After this much, the caller gets to judge whether it holds too many replies.
constexpr std::size_t replies_in_a_turn = 4 * mebibyte;

// Half of it at most, and shrinking evenly so that the last retry is alone: 256, 40, 6, 1.
std::size_t part_of_batch(std::size_t size, std::size_t retries_left) {
    const double even =
        std::pow(static_cast<double>(size), 1 - 1 / static_cast<double>(retries_left));
    return std::max<std::size_t>(1, std::min(size / 2, static_cast<std::size_t>(even)));
}

}  // namespace

Dispatcher::Dispatcher(Route route, std::size_t retries, bool queue_ahead)
    : route_(std::move(route)),
      retries_(retries),
      places_(queue_ahead ? route_.lanes * route_.depth
                          : route_.workers * route_.batch * route_.concurrency),
      lanes_(route_.lanes),
      program_is_untried_(route_.socket.empty()) {
    if (route_.connection) lanes_[0].lane.emplace(std::move(*route_.connection));
}

bool Dispatcher::wants_jobs() const {
    const std::size_t jobs = unsent_.size() + in_flight_;
    return jobs < places_ && (jobs < route_.workers || request_bytes_ < most_request_bytes);
}

void Dispatcher::submit(JobPointer job) {
    request_bytes_ += job->request().size();
    unsent_.push_back(std::move(job));
}

void Dispatcher::send_up_to(std::size_t line) {
    if (std::exchange(last_line_to_send_, line) == every_line && line != every_line) withdraw();
}

void Dispatcher::stop() {
    if (std::exchange(stopped_, true)) return;
    withdraw();
    for (JobPointer& job : std::exchange(unsent_, {})) send_again(std::move(job));
}

void Dispatcher::withdraw() {
    for (LaneState& state : lanes_) {
        if (state.lane) state.lane->withdraw();
    }
}

void Dispatcher::turn(std::span<pollfd> others, Duration longest_wait) {
    now_ = Clock::now();
    send();
    polled_.clear();
    for (LaneState& state : lanes_) {
        if (!state.lane && state.retry_at <= now_) connect(state);
        polled_.push_back(state.lane ? state.lane->flush() : pollfd{-1, 0, 0});
        if (!state.lane || !state.lane->greeted() || paused_until_ > now_) {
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
    if (route_.socket.empty() || stopped_) return;
    try {
        state.lane.emplace(Connection(route_.socket));
    } catch (const Error&) {
        state.retry_at = now_ + short_pause;
    }
}

// To each lane in turn, since they may lead to different hosts.
void Dispatcher::send() {
    for (std::size_t full = 0; full < lanes_.size() && may_send_next();) {
        LaneState& state = lanes_[next_lane_++ % lanes_.size()];
        if (!state.lane || !state.lane->has_room(route_.depth)) {
            ++full;
            continue;
        }
        full = 0;
        ++in_flight_;
        company_ = unsent_.front()->company;
        state.lane->send(std::move(unsent_.front()), route_);
        unsent_.pop_front();
    }
}

bool Dispatcher::may_send_next() const {
    if (unsent_.empty() || paused_until_ > now_) return false;
    const Job& next = *unsent_.front();
    const bool fits = next.company == company_ && (company_ == 0 || in_flight_ < company_);
    return next.line <= last_line_to_send_ && (fits || in_flight_ == 0);
}

void Dispatcher::receive(LaneState& state) {
    try {
        std::size_t bytes = 0;
        while (bytes < replies_in_a_turn) {
            auto answer = state.lane->receive();
            if (!answer) break;
            auto& [job, reply] = *answer;
            --in_flight_;
            if (reply.type == Value::Type::error) {
                take_error(std::move(job), Error::from(reply));
                continue;
            }
            program_is_untried_ = false;
            unavailable_since_.reset();
            bytes += reply.text.size();
            job->reply = std::move(reply.text);
            job->error.clear();
            job->call_error.reset();
            finish(std::move(job));
        }
        state.unread = bytes >= replies_in_a_turn;
        if (state.lane->finished()) state = {.retry_at = now_ + short_pause};
    } catch (const Error& error) {
        drop(state, error);
    }
}

void Dispatcher::drop(LaneState& state, const Error& cause) {
    for (JobPointer& job : state.lane->take_unanswered()) {
        --in_flight_;
        take_error(std::move(job), cause);
    }
    state = {.retry_at = now_ + short_pause};
}

void Dispatcher::take_error(JobPointer job, const Error& error) {
    const Code code = error.code();
    if (code == Code::unavailable && program_is_untried_) {
        fatal_error_ = error;  // Every other line would fail in the same way.
        stop();
    }
    if (error.retry_is_safe() && !is_hopeless(*job, error)) {
        // What waits for ever times out only when it is withdrawn.
        if (code != Code::wait_timeout) paused_until_ = now_ + short_pause;
        return send_again(std::move(job));
    }
    job->error = error.what();
    job->call_error = error;
    if (protocol::may_have_run(code) || code == Code::rejected) program_is_untried_ = false;
    if (!protocol::may_have_run(code) || job->retries == retries_) return finish(std::move(job));
    // In another batch, the line that ended this one would take the same lines with it.
    if (error.cause() == Cause::batch) {
        job->company =
            part_of_batch(job->company > 0 ? job->company : route_.batch, retries_ - job->retries);
    }
    ++job->retries;
    send_again(std::move(job));
}

bool Dispatcher::is_hopeless(Job& job, const Error& refusal) {
    const bool too_large = refusal.code() == Code::full && job.request().size() > large_request &&
                           refusal.cause() == Cause::max_buffered;
    if (!too_large && refusal.code() != Code::unavailable) return false;
    auto& since = too_large ? job.too_large_since : unavailable_since_;
    since = since.value_or(now_);
    return now_ - *since >= patience_with_pool;
}

void Dispatcher::send_again(JobPointer job) {
    if (!stopped_) {
        const auto line_of = [](const JobPointer& each) { return each->line; };
        const auto place = std::ranges::upper_bound(unsent_, job->line, {}, line_of);
        unsent_.insert(place, std::move(job));
    } else if (job->failed()) {
        finish(std::move(job));
    }
}

void Dispatcher::finish(JobPointer job) {
    request_bytes_ -= job->request().size();
    finished_.push_back(std::move(job));
}

JobPointer Dispatcher::take_finished() {
    if (finished_.empty()) return nullptr;
    JobPointer job = std::move(finished_.front());
    finished_.pop_front();
    return job;
}

bool Dispatcher::connected() const {
    return std::ranges::any_of(
        lanes_, [](const LaneState& state) { return state.lane && state.lane->greeted(); });
}

void Dispatcher::check_supervisor_is_there() {
    if (stopped_ || unsent_.empty() || connected()) return;
    if (route_.socket.empty() ? lanes_[0].lane.has_value()
                              : now_ - last_connected_ < patience_with_socket) {
        return;
    }
    fatal_error_.emplace(Code::no_supervisor,
                         route_.socket.empty()
                             ? "the private supervisor has gone"
                             : fmt::format("nothing has served {} for {} seconds", route_.socket,
                                           patience_with_socket.count()));
    for (const JobPointer& job : unsent_) {
        if (!job->failed()) job->error = fatal_error_->what();
    }
    stop();
}

}  // namespace procpool::cli
