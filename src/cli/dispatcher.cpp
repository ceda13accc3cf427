#include "cli/dispatcher.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "base/time.hpp"

namespace procpool::cli {
namespace {

constexpr auto pause = 100ms;
// Longer than a pool's longest back-off, so that one bad moment does not fail the whole input.
constexpr auto patience_with_pool = 5s;
constexpr auto patience_with_socket = 10s;

void fail(Job& job, const Error& error) {
    job.error = error.what();
    job.done = true;
}

}  // namespace

Dispatcher::Dispatcher(std::string socket, std::string pool, std::size_t count)
    : socket_(std::move(socket)), pool_(std::move(pool)), depth_(1), lanes_(count) {}

Dispatcher::Dispatcher(Connection connection, std::string pool)
    : pool_(std::move(pool)), depth_(512), lanes_(1), program_is_untried_(true) {
    lanes_[0] = {.connection = std::move(connection), .greeted = true};
}

void Dispatcher::release(const Job& job) {
    reply_bytes_ -= job.reply.size();
    next_to_print_ = job.line + 1;
}

bool Dispatcher::turn(int input, bool wake_often) {
    polled_.clear();
    for (Lane& lane : lanes_) {
        if (!lane.connection && lane.retry_at <= now_) connect(lane);
        if (lane.greeted && paused_until_ <= now_) send(lane);
        const short events =
            !lane.connection || lane.connection->flush() ? POLLIN : POLLIN | POLLOUT;
        polled_.push_back({lane.connection ? lane.connection->descriptor() : -1, events, 0});
        wake_often = wake_often || !lane.greeted || paused_until_ > now_;
    }
    polled_.push_back({input, POLLIN, 0});
    const bool was_connected = std::ranges::any_of(lanes_, &Lane::greeted);
    ::poll(polled_.data(), polled_.size(), wake_often ? static_cast<int>(pause / 1ms) : -1);

    now_ = Clock::now();
    if (was_connected) last_connected_ = now_;
    for (std::size_t i = 0; i < lanes_.size(); ++i) {
        if ((polled_[i].revents & ~POLLOUT) != 0) receive(lanes_[i]);
    }
    check_for_defeat();
    return polled_.back().revents != 0;
}

void Dispatcher::connect(Lane& lane) {
    try {
        lane.connection.emplace(socket_).queue(std::to_array<std::string_view>({"PING"}));
    } catch (const Error& error) {
        drop(lane, error);
    }
}

void Dispatcher::send(Lane& lane) {
    for (; lane.sent.size() < depth_ && !unsent_.empty(); unsent_.pop_front()) {
        if (reply_bytes_ > most_reply_bytes && unsent_.front()->line != next_to_print_) return;
        Job* job = lane.sent.emplace_back(unsent_.front());
        lane.connection->queue(
            std::to_array<std::string_view>({"CALL", pool_, job->request, "WAIT", "FOREVER"}));
    }
}

void Dispatcher::receive(Lane& lane) {
    try {
        while (auto reply = lane.connection->try_receive()) {
            if (!lane.sent.empty()) {
                take_reply(lane, std::move(*reply));
            } else if (reply->type == Value::Type::error) {
                throw Error::parse(reply->text);
            }
            lane.greeted = true;
        }
    } catch (const Error& error) {
        drop(lane, error);
    }
}

void Dispatcher::take_reply(Lane& lane, Value reply) {
    Job& job = *lane.sent.front();
    lane.sent.pop_front();
    const bool first = std::exchange(program_is_untried_, false);
    if (reply.type != Value::Type::error) {
        reply_bytes_ += reply.text.size();
        job.reply = std::move(reply.text);
        job.done = true;
        return unavailable_since_.reset();
    }
    const Error error = Error::parse(reply.text);
    if (error.code() == Code::unavailable) {
        // Every other line would fail in the same way.
        if (first) defeat_ = error;
        unavailable_since_ = unavailable_since_.value_or(now_);
        if (now_ - *unavailable_since_ >= patience_with_pool) return fail(job, error);
    }
    if (!error.retry_is_safe() || (error.code() == Code::stopping && socket_.empty())) {
        return fail(job, error);
    }
    unsent_.insert(std::ranges::upper_bound(unsent_, job.line, {}, &Job::line), &job);
    if (error.code() == Code::stopping) throw Error(error);
    paused_until_ = now_ + pause;
}

void Dispatcher::drop(Lane& lane, const Error& cause) {
    for (Job* job : lane.sent) fail(*job, cause);
    lane = {.retry_at = now_ + pause};
}

void Dispatcher::check_for_defeat() {
    if (std::ranges::any_of(lanes_, &Lane::greeted)) return;
    if (!socket_.empty() && (unsent_.empty() || now_ - last_connected_ < patience_with_socket))
        return;
    defeat_.emplace(Code::no_supervisor, socket_.empty()
                                             ? std::string("the private supervisor has gone")
                                             : "nothing has served " + socket_ + " for " +
                                                   std::to_string(patience_with_socket.count()) +
                                                   " seconds");
    for (Job* job : std::exchange(unsent_, {})) fail(*job, *defeat_);
}

}  // namespace procpool::cli
