#include "unit/pool_driver.hpp"

namespace procpool::pool {

using Verdict = Reloaded::Verdict;

TEST_CASE("a reload replaces workers one by one, the new one ready first") {
    Driver pool = Driver::warm(sized(2, 0));
    REQUIRE(pool.reload(sized(2, 0)) == Actions{Start{w3, 2, g1}});
    CHECK(pool.ready(w3) == nothing);
    CHECK(pool.after(1s) == Actions{Adopt{g1}, Retire{w1, Reason::reload}});
    CHECK(pool.exited(w1) == Actions{Start{w4, 0, g1}});
    CHECK(pool.ready(w4) == Actions{Retire{w2, Reason::reload}, Reloaded{Verdict::done}});
}

TEST_CASE("a reload that fails halfway is undone") {
    Driver pool = Driver::warm(sized(2, 0));
    pool.reload(sized(2, 5));
    pool.ready(w3);
    pool.after(1s);
    pool.exited(w1);
    CHECK(pool.exited(w4, crash_unused) == Actions{Retire{w4, Reason::crashed, true, true},
                                                   Adopt{g0}, Reloaded{Verdict::start_failed},
                                                   Start{w5, 3}});
    CHECK(pool.pool.rules().max_overflow == 0);
    CHECK(pool.ready(w5) == Actions{Retire{w3, Reason::reload}});
    CHECK(pool.exited(w3) == nothing);
}

TEST_CASE("with no readiness setting, a successor must live a second before it is lent") {
    Rules rules = sized(1, 0);
    rules.traits.has_readiness_check = false;
    Driver pool = Driver::warm(rules);
    pool.reload(rules);
    pool.checkout(ann);
    pool.checkout(bob);
    REQUIRE(pool.ready(w2) == nothing);
    SUBCASE("and then it is") { CHECK(pool.after(1s) == Actions{Adopt{g1}, Grant{bob, w2}}); }
    SUBCASE("or nothing changes") {
        CHECK(pool.exited(w2, crash_unused) ==
              Actions{Retire{w2, Reason::crashed, true, true}, Reloaded{Verdict::start_failed}});
        CHECK(pool.checkin(w1) == Actions{Grant{bob, w1}});
    }
}

TEST_CASE("only the first new worker needs a second") {
    Rules rules = sized(2, 0);
    rules.traits.has_readiness_check = false;
    Driver pool = Driver::warm(rules);
    pool.reload(rules);
    pool.ready(w3);
    pool.after(1s);
    pool.exited(w1);
    CHECK(pool.ready(w4) == Actions{Retire{w2, Reason::reload}, Reloaded{Verdict::done}});
}

TEST_CASE("time in which the supervisor was stopped proves nothing") {
    for (const Duration awake : {0ms, 300ms, 800ms}) {
        Driver pool = Driver::warm(sized(1, 0));
        pool.reload(sized(1, 0));
        pool.ready(w2);
        pool.after(awake);
        pool.now += 1h;
        CHECK(pool.on(&Pool::advance) == nothing);
        CHECK(pool.exited(w2, crash_unused) ==
              Actions{Retire{w2, Reason::crashed, true, true}, Reloaded{Verdict::start_failed}});
    }
}

TEST_CASE("a successor gets the index of the worker that it replaces") {
    Rules rules = sized(2, 0);
    rules.traits.indexed = true;
    Driver pool = Driver::warm(rules);
    pool.checkout(ann, call);
    REQUIRE(pool.reload(rules) == Actions{Start{w3, 2, g1, 1}});
    pool.ready(w3);
    CHECK(pool.after(1s) == Actions{Adopt{g1}, Retire{w2, Reason::reload}});
    CHECK(pool.exited(w2) == Actions{Start{w4, 1, g1, 0}});
    CHECK(pool.ready(w4) == Actions{Reloaded{Verdict::done}});
    CHECK(pool.checkin(w1) == Actions{Retire{w1, Reason::reload}});
}

TEST_CASE("a worker is replaced while the candidate still loads") {
    Rules rules = sized(1, 0);
    rules.traits.indexed = true;
    Driver pool = Driver::warm(rules);
    pool.reload(rules);
    CHECK(pool.exited(w1) == Actions{Retire{w1, Reason::crashed}, Start{w3, 0, g0, 0}});
}

TEST_CASE("until the candidate has proved itself, other starts use the old settings") {
    Driver pool = Driver::warm(sized(1, 3));
    pool.reload(sized(4, 0));
    pool.checkout(ann);
    CHECK(pool.checkout(bob) == Actions{Start{w3, 2, g0}});
    CHECK(pool.pool.rules().size == 1);
}

TEST_CASE("under load, a reload takes whichever old worker comes back first") {
    Driver pool = Driver::warm(sized(2, 0));
    for (const Ticket ticket : {ann, bob, cat, dan}) pool.checkout(ticket, call);
    pool.reload(sized(2, 0));
    pool.ready(w3);
    REQUIRE(pool.after(1s) == Actions{Adopt{g1}, Grant{cat, w3}});
    SUBCASE("and only that one") {
        CHECK(pool.checkin(w2) == Actions{Retire{w2, Reason::reload}});
        CHECK(pool.checkin(w1) == Actions{Grant{dan, w1}});
    }
    SUBCASE("but does not await held workers, and never lends them again") {
        CHECK(pool.after(Pool::short_wait) == Actions{Reloaded{Verdict::done}});
        CHECK(pool.checkin(w1) == Actions{Retire{w1, Reason::reload}});
    }
}

TEST_CASE("a reload fails if holders leave no room to try the new program") {
    Driver pool = Driver::warm(sized(1, 0));
    pool.checkout(ann);
    pool.reload(sized(1, 0));
    pool.ready(w2);
    pool.after(Pool::proof_time);
    pool.checkout(bob);
    pool.after(Pool::short_wait);
    REQUIRE(pool.reload(sized(1, 0)) == nothing);
    CHECK(pool.after(30s) == Actions{Reloaded{Verdict::no_room}});
}

TEST_CASE("workers of the same age are replaced one by one") {
    Rules rules = sized(2, 0);
    rules.traits.max_age = 5s;
    Driver pool = Driver::warm(rules);
    pool.checkout(ann, call);
    REQUIRE(pool.after(4s) == Actions{Start{w3, 2}});
    CHECK(pool.ready(w3) == Actions{Retire{w2, Reason::max_age}});
    CHECK(pool.exited(w2) == Actions{Start{w4, 1}});
    // The other is in the middle of a call.
    CHECK(pool.ready(w4) == nothing);
    CHECK(pool.checkin(w1) == Actions{Retire{w1, Reason::max_age}});
}

TEST_CASE("a successor whose predecessor has died takes its place, and none above capacity") {
    Rules rules = sized(1, 0);
    rules.traits.max_age = 5s;
    Driver pool = Driver::warm(rules);
    REQUIRE(pool.after(4s) == Actions{Start{w2, 1}});
    CHECK(pool.exited(w1, {Reason::crashed}) == Actions{Retire{w1, Reason::crashed}});
    pool.checkout(ann);
    CHECK(pool.ready(w2) == Actions{Grant{ann, w2}});
}

TEST_CASE("an aged worker stays for as long as its successors fail") {
    Rules rules = sized(1, 0);
    rules.traits.max_age = 5s;
    Driver pool = Driver::warm(rules);
    pool.after(4s);
    pool.exited(w2, crash_unused);
    CHECK(pool.exited(w3, crash_unused) == Actions{Retire{w3, Reason::crashed, true}});
    CHECK(pool.checkout(ann) == Actions{Grant{ann, w1}});
    CHECK(pool.after(100ms) == Actions{Start{w4, 1}});
}

}  // namespace procpool::pool
