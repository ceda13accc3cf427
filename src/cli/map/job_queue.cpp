#include "cli/map/job_queue.hpp"

#include <algorithm>
#include <cmath>

#include "protocol/error_groups.hpp"

namespace procpool::cli {
namespace {

// Each retry's batch is at most half as large as the last. The sizes shrink by a steady factor, so
// that the last retry runs alone: with three retries, 256 is followed by 40, 6 and 1.
std::size_t smaller_batch(std::size_t size, std::size_t retries_left) {
    const double steady =
        std::pow(static_cast<double>(size), 1 - 1 / static_cast<double>(retries_left));
    return std::max<std::size_t>(1, std::min(size / 2, static_cast<std::size_t>(steady)));
}

}  // namespace

bool JobQueue::wants_jobs() const {
    const std::size_t jobs = unsent_.size() + in_flight_;
    return jobs < rules_.places && (jobs < rules_.workers || request_bytes_ < most_request_bytes);
}

void JobQueue::submit(JobPointer job) {
    request_bytes_ += job->request().size();
    unsent_.push_back(std::move(job));
}

void JobQueue::send_up_to(std::size_t line) {
    if (last_line_to_send_ == every_line && line != every_line) wants_withdrawal_ = true;
    last_line_to_send_ = line;
}

void JobQueue::stop() {
    if (std::exchange(stopped_, true)) return;
    wants_withdrawal_ = true;
    for (JobPointer& job : std::exchange(unsent_, {})) send_again(std::move(job));
}

JobPointer JobQueue::take_finished() {
    if (finished_.empty()) return nullptr;
    JobPointer job = std::move(finished_.front());
    finished_.pop_front();
    return job;
}

// The supervisor makes the batches, so the only way to keep one small is to have few jobs in
// flight.
bool JobQueue::may_send(Clock::time_point now) const {
    if (unsent_.empty() || paused(now)) return false;
    const Job& next = *unsent_.front();
    const bool fits =
        next.batch_limit == batch_limit_ && (batch_limit_ == 0 || in_flight_ < batch_limit_);
    return next.line <= last_line_to_send_ && (fits || in_flight_ == 0);
}

JobPointer JobQueue::take_to_send() {
    JobPointer job = std::move(unsent_.front());
    unsent_.pop_front();
    ++in_flight_;
    batch_limit_ = job->batch_limit;
    return job;
}

void JobQueue::replied(JobPointer job, std::string reply) {
    --in_flight_;
    program_is_untried_ = false;
    unavailable_since_.reset();
    job->reply = std::move(reply);
    job->error.clear();
    job->call_error.reset();
    finish(std::move(job));
}

void JobQueue::failed(JobPointer job, const Error& error, Clock::time_point now) {
    --in_flight_;
    const Code code = error.code();
    if (code == Code::unavailable && program_is_untried_ && !fatal_error_) {
        fatal_error_ = error;  // Every other line would fail in the same way.
        stop();
    }
    if (error.retry_is_safe() && !refused_for_too_long(*job, error, now)) {
        // Jobs wait without a time limit, so WAITTIMEOUT only means that we withdrew this one.
        if (code != Code::wait_timeout) paused_until_ = now + pause_after_refusal;
        return send_again(std::move(job));
    }
    job->error = error.what();
    job->call_error = error;
    if (protocol::may_have_run(code) || code == Code::rejected) program_is_untried_ = false;
    if (!protocol::may_have_run(code) || job->retries == rules_.retries) {
        return finish(std::move(job));
    }
    // If the batch stayed as large, the line that broke it would fail the same lines again.
    if (error.cause() == Cause::batch) {
        const std::size_t size = job->batch_limit > 0 ? job->batch_limit : rules_.batch;
        job->batch_limit = smaller_batch(size, rules_.retries - job->retries);
    } else if (job->batch_limit > 0) {
        job->batch_limit = 1;  // It has failed by itself, so it is that line.
    }
    ++job->retries;
    send_again(std::move(job));
}

void JobQueue::give_up(const Error& error) {
    fatal_error_ = error;
    for (const JobPointer& job : unsent_) {
        if (!job->failed()) job->error = error.what();
    }
    stop();
}

// Two refusals may never end: the pool cannot start a worker, or the request can never fit.
bool JobQueue::refused_for_too_long(Job& job, const Error& refusal, Clock::time_point now) {
    const bool too_large = refusal.code() == Code::full && job.request().size() > large_request &&
                           refusal.cause() == Cause::max_buffered;
    if (!too_large && refusal.code() != Code::unavailable) return false;
    auto& since = too_large ? job.too_large_since : unavailable_since_;
    since = since.value_or(now);
    return now - *since >= patience_with_pool;
}

// After a stop, a job that has failed before ends with that error, and any other job is dropped.
void JobQueue::send_again(JobPointer job) {
    if (!stopped_) {
        const auto line_of = [](const JobPointer& each) { return each->line; };
        const auto place = std::ranges::upper_bound(unsent_, job->line, {}, line_of);
        unsent_.insert(place, std::move(job));
    } else if (job->failed()) {
        finish(std::move(job));
    }
}

void JobQueue::finish(JobPointer job) {
    request_bytes_ -= job->request().size();
    finished_.push_back(std::move(job));
}

}  // namespace procpool::cli
