#include "unit/pool_driver.hpp"

namespace procpool::pool {

TEST_CASE("a returned worker goes to the oldest waiter that is still waiting") {
    Driver pool = Driver::warm(sized(1, 0));
    REQUIRE(pool.checkout(ann) == Actions{Grant{ann, w1}});
    REQUIRE(pool.checkout(bob) == nothing);
    REQUIRE(pool.checkout(cat, waiting_for(60s)) == nothing);

    SUBCASE("the first to have asked") { CHECK(pool.checkin(w1) == Actions{Grant{bob, w1}}); }
    SUBCASE("not one who has left") {
        CHECK(pool.cancel(bob) == nothing);
        CHECK(pool.checkin(w1) == Actions{Grant{cat, w1}});
    }
    SUBCASE("not one whose time has come") {
        CHECK(pool.after(5s - 1us) == nothing);
        CHECK(pool.after(1us) == Actions{Refuse{bob, Refusal::timeout}});
    }
    SUBCASE("even if the timer has not rung yet") {
        pool.now += 5s;
        CHECK(pool.checkin(w1) == Actions{Refuse{bob, Refusal::timeout}, Grant{cat, w1}});
    }
    SUBCASE("but a call whose worker died goes first") {
        pool.exited(w1);
        CHECK(pool.retry(ann) == nothing);
        CHECK(pool.ready(w2) == Actions{Grant{ann, w2}});
    }
}

TEST_CASE("an overflow start belongs to no waiter") {
    Driver pool = Driver::warm(sized(1, 1));
    pool.checkout(ann);
    REQUIRE(pool.checkout(bob, no_wait) == Actions{Start{w2, 1}});
    CHECK(pool.checkout(cat, no_wait) == Actions{Refuse{cat, Refusal::full}});
    CHECK(pool.checkin(w1) == Actions{Grant{bob, w1}});
    CHECK(pool.ready(w2) == Actions{Retire{w2, Reason::overflow}});
}

TEST_CASE("a stopping worker keeps its place in the capacity") {
    Driver pool = Driver::warm(sized(1, 0));
    pool.checkout(ann);
    REQUIRE(pool.on(&Pool::retire, w1, Ending{Reason::holder_died}) ==
            Actions{Retire{w1, Reason::holder_died}});
    CHECK(pool.exited(w1) == Actions{Start{w2, 0}});
}

TEST_CASE("only a waiter for whom a start is under way outlasts the usual deadline") {
    Driver pool(sized(1, 0));
    pool.checkout(ann);
    pool.checkout(bob);
    CHECK(pool.after(5s) == Actions{Refuse{bob, Refusal::timeout}});
    CHECK(pool.after(25s - 1us) == nothing);
    CHECK(pool.after(1us) == Actions{Refuse{ann, Refusal::timeout}});
    pool.checkout(cat, waiting_for(1s));
    CHECK(pool.after(1s) == Actions{Refuse{cat, Refusal::timeout}});
}

TEST_CASE("with no queue at all, a caller may still wait for an overflow start") {
    Rules rules = sized(0, 1);
    rules.max_waiting = 0;
    Driver pool(rules);
    CHECK(pool.checkout(ann) == Actions{Start{w1, 0}});
    CHECK(pool.checkout(bob) == Actions{Refuse{bob, Refusal::queue_full}});
}

TEST_CASE("a warm worker is never retired in favour of a cold one") {
    Rules rules = sized(1, 1);
    rules.traits.has_readiness_check = false;
    Driver pool = Driver::warm(rules);
    pool.checkout(ann, call);
    pool.checkout(bob, call);

    SUBCASE("that is on its first call") {
        REQUIRE(pool.ready(w2) == Actions{Grant{bob, w2}});
        CHECK(pool.checkin(w1) == nothing);
        CHECK(pool.checkin(w2) == Actions{Retire{w2, Reason::overflow}});
    }
    SUBCASE("that is idle") {
        pool.cancel(bob);
        REQUIRE(pool.ready(w2) == nothing);
        CHECK(pool.checkin(w1) == Actions{Retire{w2, Reason::overflow}});
    }
}

TEST_CASE("overflow lingers until demand has stayed within the size") {
    Rules rules = sized(1, 1);
    rules.overflow_linger = 30s;
    Driver pool = Driver::warm(rules);
    pool.checkout(ann);
    pool.checkout(bob);
    // The burst is over before the overflow worker, which takes a second, is ready.
    pool.checkin(w1);
    pool.checkin(w1);
    pool.after(1s);
    REQUIRE(pool.ready(w2) == nothing);
    REQUIRE(pool.after(20s) == nothing);

    pool.checkout(cat);
    CHECK(pool.checkout(dan) == Actions{Grant{dan, w2}});
    pool.after(60s);
    pool.checkin(w1);
    pool.checkin(w2);
    SUBCASE("for the whole time") {
        CHECK(pool.after(30s - 1us) == nothing);
        CHECK(pool.after(1us) == Actions{Retire{w2, Reason::overflow}});
    }
    SUBCASE("or until a resize") {
        CHECK(pool.on(&Pool::resize, 1U, 1U) == Actions{Retire{w2, Reason::overflow}});
    }
}

TEST_CASE("a caller waits for a reset rather than cause a start, but only for a moment") {
    Rules rules = sized(1, 1);
    rules.traits.resets = true;
    Driver pool = Driver::warm(rules);
    pool.checkout(ann);
    REQUIRE(pool.checkin(w1) == Actions{Tend{w1, Chore::reset}});
    REQUIRE(pool.checkout(bob, no_wait) == nothing);
    SUBCASE("if it is quick") { CHECK(pool.tended(w1) == Actions{Grant{bob, w1}}); }
    SUBCASE("if it hangs") { CHECK(pool.after(Pool::short_wait) == Actions{Start{w2, 1}}); }
}

TEST_CASE("a resting pool asks for no wake-up") {
    CHECK(Driver::warm(sized(3, 3)).pool.next_deadline() >= forever);
}

TEST_CASE("failed starts") {
    Driver pool(sized(2, 0));
    // Workers that fail together count once, and the first failure is retried at once.
    REQUIRE(pool.exited(w1, crash_unused) ==
            Actions{Retire{w1, Reason::crashed, true}, Start{w3, 0}});
    REQUIRE(pool.exited(w2, crash_unused) ==
            Actions{Retire{w2, Reason::crashed, true}, Start{w4, 1}});
    pool.checkout(ann);
    REQUIRE(pool.exited(w3, crash_unused) ==
            Actions{Retire{w3, Reason::crashed, true}, Refuse{ann, Refusal::unavailable}});
    pool.exited(w4, crash_unused);

    SUBCASE("are tried one at a time, ever more slowly up to a limit, and never given up") {
        for (std::uint64_t id = 5; id < 200; ++id) {
            const Duration delay = pool.pool.next_deadline() - pool.now;
            const Duration most = id < 10 ? 100ms * (1U << (id - 5)) : Backoff::longest_delay;
            CHECK((delay >= most / 2 && delay <= most));
            REQUIRE(pool.after(delay) == Actions{Start{WorkerId{id}, 0}});
            pool.exited(WorkerId{id}, crash_unused);
        }
    }
    SUBCASE("are forgotten after a second alive") {
        pool.after(100ms);
        CHECK(pool.ready(w5) == nothing);
        CHECK(pool.after(1s) == Actions{Start{WorkerId{6}, 1}});
    }
    SUBCASE("are forgotten after a reply") {
        pool.after(100ms);
        pool.ready(w5);
        pool.checkout(bob, call);
        CHECK(pool.on(&Pool::replied, w5) == Actions{Start{WorkerId{6}, 1}});
    }
}

TEST_CASE("a young worker that dies on a request or under a lease did not fail to start") {
    Driver pool(sized(2, 0));
    pool.ready(w1);
    pool.ready(w2);
    pool.checkout(ann, call);
    pool.checkout(bob, lease);
    CHECK(pool.exited(w1, crash).at(0) == Action{Retire{w1, Reason::crashed, false}});
    CHECK(pool.exited(w2, crash_unused).at(0) == Action{Retire{w2, Reason::crashed, false}});
}

TEST_CASE("a stop refuses callers, and gives holders until the deadline") {
    Driver pool = Driver::warm(sized(2, 0));
    for (const Ticket ticket : {ann, bob, cat}) pool.checkout(ticket);
    CHECK(pool.on(&Pool::stop, pool.now + 10s) == Actions{Refuse{cat, Refusal::stopping}});
    CHECK(pool.checkin(w1) == Actions{Retire{w1, Reason::stop}});
    CHECK(pool.exited(w1) == nothing);
    CHECK(pool.after(10s) == Actions{Retire{w2, Reason::stop}});
}

}  // namespace procpool::pool
