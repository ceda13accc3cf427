#include "worker/speaking/gate.hpp"

#include <doctest/doctest.h>

#include <deque>
#include <random>

namespace procpool::worker {
namespace {

using Step = Gate::Step;

// Thread 7 reads. The numbers are the bytes that it and thread 8 have written.
Survey in_read(std::uint64_t by_reader = 0, std::optional<std::uint64_t> by_other = {}) {
    Survey survey{
        .seen = Seen::waiting, .waits = {{7, 7}}, .plain = true, .writes = {{7, by_reader}}};
    if (by_other) survey.writes.push_back({8, by_other});
    return survey;
}

Survey waiting_in(Wait::Way way) { return {.seen = Seen::waiting, .waits = {{7, 7, way}}}; }

const Survey in_poll = waiting_in(Wait::Way::poll);
const Survey in_event_loop = waiting_in(Wait::Way::event_loop);
const Survey behind_closed_proc{.seen = Seen::unknown, .closed = true, .hidden = true};

// A gate whose worker was seen like this, and has given a first reply of 5 bytes at 40 seconds.
Gate after_first_reply(Precedent& precedent, const Survey& first) {
    Gate gate(true, precedent);
    gate.begin_wait(0s, 30s);
    REQUIRE(gate.on_survey(first, 31s) == Step::open);
    gate.on_requests(1);
    gate.on_reply(5);
    gate.begin_wait(40s, 30s);
    return gate;
}

// A worker that blocks in a read, and does all else at random: it prints any number of lines for a
// request, takes its time, and may die. Each line bears the number of the request that caused it.
class Careless {
public:
    struct Line {
        int request;
        bool is_reply;
    };

    Careless(std::mt19937& random, bool makes_mistakes)
        : random_(random), makes_mistakes_(makes_mistakes), lines_left_(random() % 3) {}

    void step() {
        if (exited || random_() % 3 == 0) return;
        if (makes_mistakes_ && random_() % 60 == 0) {
            exited = true;
        } else if (lines_left_ > 0) {
            --lines_left_;
            output.push_back({current_, current_ > 0 && lines_left_ == reply_at_});
        } else if (!input.empty()) {
            current_ = input.front();
            input.pop_front();
            lines_left_ = makes_mistakes_ && random_() % 4 == 0 ? 2 + random_() % 2 : 1;
            reply_at_ = random_() % lines_left_;
        }
    }

    [[nodiscard]] Survey survey() {
        if (lines_left_ == 0 && input.empty() && !exited) return in_read();
        // While it loads it only computes. Later it may nap, sleep, or run a hidden child.
        const unsigned way = current_ > 0 ? random_() % 4 : 0;
        return {.seen = way == 1 ? Seen::unknown : Seen::busy,
                .hidden = way == 1,
                .running = way == 0,
                .has_alarm = way == 2};
    }

    std::deque<int> input;
    std::deque<Line> output;
    bool exited = false;

private:
    std::mt19937& random_;
    bool makes_mistakes_;
    int current_ = 0;
    std::size_t lines_left_;
    std::size_t reply_at_ = 0;
};

// Does with a gate what LoopWorker does, while the worker runs between any two of its steps.
class Trial {
public:
    Trial(unsigned seed, bool mistakes) : random_(seed), worker_(random_, mistakes) {}

    // False once the worker is retired or dead.
    bool call() {
        const std::size_t count = random_() % 3 == 0 ? 2 + random_() % 3 : 1;
        if (!gate_.is_open() && !await_gate()) return false;
        for (std::size_t i = 0; i < count; ++i) worker_.input.push_back(++sent_);
        gate_.on_requests(count);
        while (gate_.output() == Gate::Output::reply && !worker_.exited) {
            pass_time();
            if (random_() % 2 == 0 && !take_output()) return false;
        }
        if (gate_.output() == Gate::Output::surplus && await_gate()) release();
        return gate_.output() == Gate::Output::stray && !retired_;
    }

    [[nodiscard]] int answered() const { return answered_; }

private:
    void pass_time() {
        now_ += Duration(1) * (1U << random_() % 22);
        worker_.step();
    }

    bool await_gate() {
        gate_.begin_wait(now_, forever);
        for (Step step = Step::look; step != Step::open;) {
            REQUIRE_MESSAGE(step != Step::refuse, "a loop that blocks in a read is never refused");
            pass_time();
            if (worker_.exited || (random_() % 2 == 0 && !take_output())) return false;
            step = step == Step::survey ? gate_.on_survey(worker_.survey(), now_)
                                        : gate_.on_look(worker_.survey().seen, now_);
        }
        pass_time();
        return take_output();
    }

    bool take_output() {
        for (; !worker_.output.empty() && !retired_; worker_.output.pop_front()) {
            if (gate_.output() == Gate::Output::banner) continue;
            retired_ = gate_.output() != Gate::Output::reply;
            if (retired_) break;
            replies_.push_back(worker_.output.front());
            gate_.on_reply(1);
        }
        return !retired_;
    }

    void release() {
        gate_.on_release();
        for (const Careless::Line& line : std::exchange(replies_, {})) {
            REQUIRE_MESSAGE(line.request == ++answered_, "no caller gets another's line");
            REQUIRE_MESSAGE(line.is_reply, "no stray line passes for a reply");
        }
    }

    std::mt19937 random_;
    Careless worker_;
    Precedent precedent_;
    Gate gate_{true, precedent_};
    Time now_{};
    std::vector<Careless::Line> replies_;
    int sent_ = 0;
    int answered_ = 0;
    bool retired_ = false;
};

}  // namespace

TEST_CASE("whatever a worker prints and whenever it runs, the gate shifts no reply") {
    int answered = 0;
    for (unsigned seed = 0; seed < 5000; ++seed) {
        CAPTURE(seed);
        Trial trial(seed, true);
        for (int calls = 0; calls < 20 && trial.call();) ++calls;
        answered += trial.answered();
    }
    CHECK(answered > 5000);
}

TEST_CASE("a worker that makes no mistake gets every request") {
    for (unsigned seed = 0; seed < 300; ++seed) {
        CAPTURE(seed);
        Trial trial(seed, false);
        for (int calls = 0; calls < 20; ++calls) REQUIRE(trial.call());
    }
}

TEST_CASE("a first request is kept back while the worker loads, but not for ever") {
    Precedent precedent;
    Gate gate(true, precedent);
    gate.begin_wait(0s, 30s);
    CHECK(gate.on_survey({.running = true}, 5s) == Step::wait);
    CHECK(gate.on_survey({.sleeps_long = true}, 10s) == Step::wait);
    SUBCASE("it is seen to wait") {
        CHECK(gate.on_survey(in_read(), 11s) == Step::open);
        CHECK(gate.start() == Gate::Start::in_read);
    }
    SUBCASE("it is hidden, perhaps for a moment") {
        CHECK(gate.on_survey(behind_closed_proc, 10s) == Step::open);
        CHECK(gate.start() == Gate::Start::unseen);
    }
    SUBCASE("it only naps") {
        CHECK(gate.on_survey({.has_alarm = true}, 11s) == Step::wait);
        CHECK(gate.on_survey({.has_alarm = true}, 11001ms) == Step::open);
    }
    SUBCASE("the start of its pipeline waits, and the rest is slow") {
        CHECK(gate.on_survey({.waits = {{7, 7}}}, 29s) == Step::wait);
    }
    SUBCASE("it never rests") { CHECK(gate.on_survey({.running = true}, 31s) == Step::open); }
    SUBCASE("it is in an event loop") {
        CHECK(gate.on_survey(in_event_loop, 11s) == Step::refuse);
        CHECK(gate.obstacle() == Obstacle::event_loop);
    }
}

TEST_CASE("only positive evidence after the first reply refuses a loop") {
    const auto step = [](const Survey& first, const Survey& second) {
        Precedent precedent;
        return after_first_reply(precedent, first).on_survey(second, 80s);
    };
    CHECK(step(in_read(), in_read(5)) == Step::open);
    CHECK(step(in_poll, in_read(5)) == Step::open);
    CHECK(step(behind_closed_proc, in_read(5)) == Step::open);
    CHECK(step(in_read(), {}) == Step::wait);
    CHECK(step({}, {.has_alarm = true}) == Step::wait);
    CHECK(step(in_read(), {.seen = Seen::unknown, .hidden = true}) == Step::wait);
    CHECK(step(in_read(), in_poll) == Step::refuse);
    CHECK(step(in_read(), behind_closed_proc) == Step::refuse);
    CHECK(step(in_read(), {.seen = Seen::waiting, .waits = {{7, 7}}, .relayed = true}) ==
          Step::refuse);

    CHECK(step(in_read(10, 7), in_read(15, 7)) == Step::open);
    CHECK(step(in_read(10, 7), in_read(99, 8)) == Step::open);   // The reader keeps a log.
    CHECK(step(in_read(10, 7), in_read(15, 99)) == Step::open);  // The other thread does.
    CHECK(step(in_read(10, 7), in_read(10, 7)) == Step::open);   // A child wrote the reply.
    CHECK(step(in_read(10, 7), in_read(10, 12)) == Step::refuse);
    CHECK(step(in_read(10, 7), in_read(15, 12)) == Step::refuse);
    CHECK(step(in_read(10, 7), in_read(99, 99)) == Step::refuse);
}

TEST_CASE("a thread that runs may not have counted its write yet") {
    Precedent precedent;
    Gate gate = after_first_reply(precedent, in_read(0, 0));
    Survey survey = in_read(9, 0);
    survey.writes[1].running = true;
    CHECK(gate.on_survey(survey, 40001ms) == Step::wait);
    SUBCASE("it wrote the reply") { CHECK(gate.on_survey(in_read(9, 5), 40002ms) == Step::refuse); }
    SUBCASE("it only computes") { CHECK(gate.on_survey(survey, 41s) == Step::open); }
}

TEST_CASE("what one worker has shown counts for the next") {
    Precedent precedent;
    Gate first = after_first_reply(precedent, in_read(0, 0));
    Gate next(true, precedent);
    next.begin_wait(0s, 30s);
    SUBCASE("after a refusal, the next is refused at its start if it looks alike") {
        REQUIRE(first.on_survey(in_read(0, 5), 41s) == Step::refuse);
        CHECK(next.on_survey(in_read(0, 0), 1s) == Step::refuse);
        CHECK(next.obstacle() == Obstacle::other_thread);
        CHECK(next.on_survey(in_read(), 1s) == Step::open);
    }
    SUBCASE("after a finish, doubts refuse nobody") {
        REQUIRE(first.on_survey(in_read(5, 0), 41s) == Step::open);
        Gate later = after_first_reply(precedent, in_read(0, 0));
        CHECK(later.on_survey(in_poll, 41s) == Step::wait);
        CHECK(later.on_survey(in_read(99, 99), 42s) == Step::open);
    }
}

TEST_CASE("after an exit, replies count only if it was clean and each request has one") {
    Precedent precedent;
    Gate gate(true, precedent);
    gate.on_requests(3);
    gate.on_reply(1);
    CHECK(gate.believes(true, 1));
    CHECK(!gate.believes(true, 2));
    CHECK(!gate.believes(false, 1));
}

TEST_CASE("a gate that holds no replies refuses nobody, and only the first request waits") {
    Precedent precedent;
    Gate gate(false, precedent);
    CHECK(!gate.is_open());
    gate.begin_wait(0s, 30s);
    CHECK(gate.on_survey(in_event_loop, 1s) == Step::open);
    gate.on_requests(1);
    gate.on_reply(1);
    gate.on_release();
    CHECK(gate.is_open());
}

}  // namespace procpool::worker
