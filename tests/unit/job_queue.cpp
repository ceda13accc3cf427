#include "cli/map/job_queue.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <vector>

namespace procpool::cli {
namespace {

using LineNumbers = std::vector<std::size_t>;

Error error_caused_by(Code code, Cause cause) {
    Value reply;
    reply.type = Value::Type::error;
    reply.text = Error(code, "no").what();
    reply.items.resize(2);
    reply.items[0].text = "cause";
    reply.items[1].text = name(cause);
    return Error::from(reply);
}

// Stands in for the lanes and the clock.
struct QueueDriver {
    QueueDriver(JobQueue::Rules rules, std::size_t lines, std::size_t bytes = 1) : queue(rules) {
        for (std::size_t line = 1; line <= lines; ++line) {
            queue.submit(std::make_unique<Job>(Job{.line = line, .text = std::string(bytes, 'x')}));
        }
    }

    LineNumbers send() {
        LineNumbers lines;
        while (queue.may_send(now)) {
            in_flight.push_back(queue.take_to_send());
            lines.push_back(in_flight.back()->line);
        }
        return lines;
    }

    void reply_to_all() {
        for (JobPointer& job : std::exchange(in_flight, {})) queue.replied(std::move(job), "ok");
    }

    void fail_all(Code code, Cause cause = Cause::none) {
        for (JobPointer& job : std::exchange(in_flight, {})) {
            queue.failed(std::move(job), error_caused_by(code, cause), now);
        }
    }

    // Such as "1:ok 2:CRASHED no ".
    std::string outcomes() {
        std::string text;
        while (const JobPointer job = queue.take_finished()) {
            text += std::to_string(job->line) + ':' + job->reply + job->error + ' ';
        }
        return text;
    }

    JobQueue queue;
    std::vector<JobPointer> in_flight;
    Clock::time_point now{1h};
};

}  // namespace

TEST_CASE("a job that may have run is sent again only as often as --retries allows") {
    for (const Code code :
         {Code::crashed, Code::call_timeout, Code::failed, Code::bad_reply, Code::disconnected}) {
        for (const std::size_t retries : {0, 2}) {
            QueueDriver driver({.retries = retries}, 1);
            std::size_t sent = 0;
            for (; sent < 10 && !driver.send().empty(); ++sent) driver.fail_all(code);
            CHECK(sent == retries + 1);
            CHECK(driver.outcomes() == "1:" + std::string(name(code)) + " no ");
            CHECK(driver.queue.idle());
        }
    }
}

TEST_CASE("a job with a mistake in it is not retried") {
    QueueDriver driver({.retries = 3}, 1);
    driver.send();
    driver.fail_all(Code::rejected);
    CHECK(driver.outcomes() == "1:REJECTED no ");
}

TEST_CASE("refused jobs go again in order after a pause, and use no retry") {
    QueueDriver driver({}, 3);
    driver.send();
    std::ranges::reverse(driver.in_flight);
    driver.fail_all(Code::full);
    CHECK(driver.send().empty());
    driver.now += JobQueue::pause_after_refusal;
    CHECK(driver.send() == LineNumbers{1, 2, 3});
}

TEST_CASE("a failed batch shrinks until only the line that breaks it fails") {
    for (const std::size_t retries : {1, 2, 3, 20}) {
        for (const std::size_t bad : {1, 100, 256}) {
            QueueDriver driver({.batch = 256, .retries = retries}, 256);
            LineNumbers sizes;
            for (LineNumbers batch = driver.send(); !batch.empty(); batch = driver.send()) {
                if (std::ranges::count(batch, bad) == 0) {
                    driver.reply_to_all();
                    continue;
                }
                sizes.push_back(batch.size());
                driver.fail_all(Code::crashed, batch.size() > 1 ? Cause::batch : Cause::none);
            }
            std::size_t finished = 0;
            for (; const JobPointer job = driver.queue.take_finished(); ++finished) {
                CHECK(job->failed() == (job->line == bad));
            }
            CHECK(finished == 256);
            if (retries == 3 && bad == 1) CHECK(sizes == LineNumbers{256, 40, 6, 1});
        }
    }
}

TEST_CASE("a line that has failed by itself joins no other line's retry") {
    QueueDriver driver({.batch = 256, .retries = 3}, 2);
    REQUIRE(driver.send() == LineNumbers{1, 2});
    driver.fail_all(Code::crashed, Cause::batch);
    REQUIRE(driver.send() == LineNumbers{1, 2});
    driver.fail_all(Code::crashed, Cause::none);
    CHECK(driver.send() == LineNumbers{1});
}

TEST_CASE("a new job does not join the retry of a failed batch") {
    QueueDriver driver({.batch = 8, .retries = 3}, 2);
    driver.send();
    driver.fail_all(Code::crashed, Cause::batch);
    driver.queue.submit(std::make_unique<Job>(Job{.line = 3}));
    CHECK(driver.send() == LineNumbers{1, 2});
    driver.reply_to_all();
    CHECK(driver.send() == LineNumbers{3});
}

TEST_CASE("a refusal that may never end fails its job once it has lasted") {
    const auto outcome_of_refusals = [](Code code, Cause cause, std::size_t bytes) {
        QueueDriver driver({}, 1, bytes);
        driver.send();
        driver.fail_all(code, cause);
        driver.now += JobQueue::patience_with_pool - 1s;
        REQUIRE(driver.send() == LineNumbers{1});
        driver.fail_all(code, cause);
        driver.now += 1s;
        REQUIRE(driver.send() == LineNumbers{1});
        driver.fail_all(code, cause);
        return driver.outcomes();
    };
    const std::size_t large = JobQueue::large_request + 1;
    CHECK(outcome_of_refusals(Code::unavailable, Cause::none, 1) == "1:UNAVAILABLE no ");
    CHECK(outcome_of_refusals(Code::full, Cause::max_buffered, large) == "1:FULL no ");
    CHECK(outcome_of_refusals(Code::full, Cause::max_buffered, large - 1).empty());
    CHECK(outcome_of_refusals(Code::full, Cause::none, large).empty());
}

TEST_CASE("a private pool that cannot start ends the run, unless its program has run before") {
    for (const bool has_run : {false, true}) {
        QueueDriver driver({.retries = 1, .private_pool = true}, 2);
        driver.send();
        if (has_run) driver.fail_all(Code::crashed);
        driver.send();
        driver.fail_all(Code::unavailable);
        CHECK(driver.queue.fatal_error().has_value() == !has_run);
        CHECK(driver.queue.idle() == !has_run);
        CHECK(driver.outcomes().empty());
    }
}

TEST_CASE("a stop drops the jobs that never ran, and keeps the error of one that did") {
    QueueDriver driver({.retries = 1}, 1);
    driver.send();
    driver.fail_all(Code::crashed);
    driver.queue.submit(std::make_unique<Job>(Job{.line = 2}));
    SUBCASE("when it is asked for") {
        driver.queue.stop();
        CHECK(driver.outcomes() == "1:CRASHED no ");
    }
    SUBCASE("but the loss of the supervisor fails them all") {
        driver.queue.give_up({Code::no_supervisor, "gone"});
        CHECK(driver.outcomes() == "1:CRASHED no 2:NOSUPERVISOR gone ");
    }
    CHECK(driver.queue.take_withdrawal());
    CHECK(driver.queue.idle());
}

TEST_CASE("holding back lines withdraws the waiting jobs once, and costs no pause") {
    QueueDriver driver({}, 3);
    driver.send();
    driver.queue.send_up_to(1);
    CHECK(driver.queue.take_withdrawal());
    driver.queue.send_up_to(2);
    CHECK_FALSE(driver.queue.take_withdrawal());
    driver.fail_all(Code::wait_timeout);
    CHECK(driver.send() == LineNumbers{1, 2});
    driver.queue.send_up_to(JobQueue::every_line);
    CHECK(driver.send() == LineNumbers{3});
}

TEST_CASE("jobs are wanted while there are places, and large ones only for idle workers") {
    const JobQueue::Rules rules{.places = 4, .workers = 2};
    CHECK(QueueDriver(rules, 3).queue.wants_jobs());
    CHECK_FALSE(QueueDriver(rules, 4).queue.wants_jobs());
    CHECK(QueueDriver(rules, 1, JobQueue::most_request_bytes).queue.wants_jobs());
    CHECK_FALSE(QueueDriver(rules, 2, JobQueue::most_request_bytes / 2).queue.wants_jobs());
}

}  // namespace procpool::cli
