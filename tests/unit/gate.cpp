#include "worker/gate.hpp"

#include <doctest/doctest.h>

#include <deque>
#include <random>

namespace procpool::worker {
namespace {

using Trust = Gate::Trust;
using Verdict = Gate::Verdict;

Sighting in_read(std::optional<Written> written = {}) {
    return {.seen = Seen::waiting, .posts = {{7, 7}}, .plain = true, .written = written};
}

Sighting in_poll() { return {.seen = Seen::waiting, .posts = {{7, 7, Post::Way::poll}}}; }

// A gate whose worker was seen like this, and has given its first reply. A second wait has begun.
Gate after_first_reply(const Sighting& first) {
    Gate gate(false);
    gate.begin_wait(0s, 30s);
    REQUIRE(gate.on_survey(first, 31s) == Gate::Step::open);
    gate.on_requests(1, false);
    REQUIRE(gate.on_reply() == Verdict::release);
    gate.on_release();
    REQUIRE(gate.begin_wait(40s, 30s) == Gate::Step::look);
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

    [[nodiscard]] Sighting sighting() {
        if (lines_left_ == 0 && input.empty() && !exited) return in_read();
        // While it loads it only computes. Later it may nap, or sleep on something else.
        const bool naps = current_ > 0 && random_() % 2 == 0;
        return {.running = current_ == 0,
                .has_alarm = naps,
                .nap = naps ? std::to_string(random_()) : ""};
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
        held_ = count > 1 || random_() % 2 == 0;
        if (!await_gate()) return false;
        for (std::size_t i = 0; i < count; ++i) worker_.input.push_back(++sent_);
        gate_.on_requests(count, held_);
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
        for (Gate::Step step = gate_.begin_wait(now_, forever); step != Gate::Step::open;) {
            pass_time();
            if (worker_.exited || (random_() % 2 == 0 && !take_output())) return false;
            step = step == Gate::Step::survey ? gate_.on_survey(worker_.sighting(), now_)
                                              : gate_.on_look(worker_.sighting().seen, now_);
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
            if (gate_.on_reply() == Verdict::release) release();
        }
        return !retired_;
    }

    void release() {
        gate_.on_release();
        for (const Careless::Line& line : std::exchange(replies_, {})) {
            REQUIRE_MESSAGE(line.request == ++answered_, "no caller gets another's line");
            REQUIRE_MESSAGE((line.is_reply || !held_), "what was held is no stray line");
        }
    }

    std::mt19937 random_;
    Careless worker_;
    Gate gate_{false};
    Time now_{};
    std::vector<Careless::Line> replies_;
    int sent_ = 0;
    int answered_ = 0;
    bool held_ = false;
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
    using enum Gate::Step;
    Gate gate(false);
    gate.begin_wait(0s, 30s);
    CHECK(gate.on_survey({.running = true}, 5s) == wait);
    CHECK(gate.on_survey({.has_alarm = true, .nap = "a"}, 10s) == wait);
    SUBCASE("it is seen to wait") { CHECK(gate.on_survey(in_read(), 11s) == open); }
    SUBCASE("it cannot be seen") {
        CHECK(gate.on_survey({.seen = Seen::unknown, .hidden = true}, 10s) == open);
        CHECK(!gate.saw_it_wait());
    }
    SUBCASE("it waits for something else") {
        CHECK(gate.on_survey({}, 11s) == wait);
        CHECK(gate.on_survey({}, 11001ms) == open);
    }
    SUBCASE("it keeps waking") {
        for (const char* nap : {"a", "a", "a", "b", "c"}) {
            CHECK(gate.on_survey({.has_alarm = true, .nap = nap}, 12s) == wait);
        }
        CHECK(gate.on_survey({.has_alarm = true, .nap = "d"}, 12s) == open);
    }
    SUBCASE("the start of its pipeline waits, and the rest loads") {
        CHECK(gate.on_survey({.posts = {{7, 7}}, .running = true}, 29s) == wait);
    }
    SUBCASE("it never rests") { CHECK(gate.on_survey({.running = true}, 31s) == open); }
}

TEST_CASE("the wait after the first reply decides what a sighting proves") {
    const auto trust = [](const Sighting& first, const Sighting& second) {
        Gate gate = after_first_reply(first);
        gate.on_survey(second, 80s);
        return gate.trust();
    };
    CHECK(trust(in_read(), in_read()) == Trust::sure);
    CHECK(trust(in_poll(), in_read()) == Trust::sure);
    CHECK(trust({}, in_read()) == Trust::sure);
    CHECK(trust(in_read(), in_poll()) == Trust::unsure);
    CHECK(trust(in_read(Written{10, 7}), in_read(Written{15, 7})) == Trust::sure);
    CHECK(trust(in_read(Written{10, 7}), in_read(Written{10, 7})) == Trust::unsure);
    CHECK(trust(in_read(Written{10, 7}), in_read(Written{15, 9})) == Trust::unsure);
    CHECK(trust({}, {}) == Trust::blind);
    CHECK(trust(in_read(), {}) == Trust::undecided);
}

TEST_CASE("a worker that was given up is protected once it is seen to wait") {
    Gate gate = after_first_reply({});
    gate.on_survey({}, 42s);
    CHECK(gate.begin_wait(43s, 30s) == Gate::Step::survey);
    CHECK(gate.on_survey({.running = true}, 43s) == Gate::Step::open);
    CHECK(gate.begin_wait(43500ms, 30s) == Gate::Step::open);
    CHECK(gate.begin_wait(45s, 30s) == Gate::Step::survey);
    gate.on_survey(in_read(), 45s);
    CHECK(gate.trust() == Trust::sure);
}

TEST_CASE("a hidden child does not excuse a worker that is seen to be busy") {
    Gate gate = after_first_reply(in_read());
    CHECK(gate.on_look(Seen::busy, 41s) == Gate::Step::survey);
    CHECK(gate.on_survey({.seen = Seen::unknown, .hidden = true}, 99s) == Gate::Step::wait);
}

TEST_CASE("after an exit, replies count only if it was clean and each request has one") {
    Gate gate(false);
    gate.on_requests(3, false);
    CHECK(gate.on_reply() == Verdict::await_more);
    CHECK(gate.believes(true, 1));
    CHECK(!gate.believes(true, 2));
    CHECK(!gate.believes(false, 1));
}

TEST_CASE("replies with a nonce are never held, and only the first request waits") {
    Gate gate(true);
    CHECK(gate.begin_wait(0s, 30s) == Gate::Step::look);
    gate.on_requests(2, true);
    CHECK(gate.on_reply() == Verdict::release);
    CHECK(gate.begin_wait(9s, 30s) == Gate::Step::open);
}

}  // namespace procpool::worker
