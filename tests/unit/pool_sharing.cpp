#include "unit/pool_driver.hpp"

namespace procpool::pool {
namespace {

constexpr Checkout connection{Use::connection};
constexpr Ticket eve{5};

Rules shared(std::size_t size, std::size_t max_overflow) {
    Rules rules = sized(size, max_overflow);
    rules.traits.server = true;
    rules.traits.concurrency = 2;
    return rules;
}

}  // namespace

TEST_CASE(
    "the shared worker with the fewest gets the next, and overflow starts when all are full") {
    Driver pool = Driver::warm(shared(2, 2));
    for (const auto& [ticket, worker] : {std::pair(ann, w1), {bob, w2}, {cat, w1}, {dan, w2}}) {
        CHECK(pool.checkout(ticket, connection) == Actions{Grant{ticket, worker}});
    }
    CHECK(pool.checkout(eve, connection) == Actions{Start{w3, 2}});
    CHECK(pool.checkout(Ticket{6}, connection) == nothing);
    CHECK(pool.checkin(w2) == Actions{Grant{eve, w2}});
}

TEST_CASE("one holder does not end a worker that another is using") {
    Rules rules = shared(1, 0);
    rules.lease_timeout = 10s;
    Driver pool = Driver::warm(rules);
    pool.checkout(ann, connection);
    pool.after(1s);
    pool.checkout(bob, connection);
    SUBCASE("by its death") {
        CHECK(pool.on(&Pool::give_up, w1, ann, Reason::holder_died) == nothing);
        CHECK(pool.checkout(cat, connection) == Actions{Grant{cat, w1}});
    }
    SUBCASE("by its time") {
        CHECK(pool.after(9s) == Actions{Evict{ann, w1}});
        CHECK(pool.after(1s) == Actions{Retire{w1, Reason::lease_timeout}});
    }
    SUBCASE("by finding fault with it, though it is lent no more") {
        CHECK(pool.on(&Pool::give_up, w1, ann, Reason::holder_failed) == Actions{Start{w2, 1}});
        CHECK(pool.checkin(w1) == Actions{Retire{w1, Reason::holder_failed}});
    }
}

TEST_CASE("a reload does not wait for a shared worker, which ends with its last holder") {
    Driver pool = Driver::warm(shared(1, 0));
    for (std::uint64_t id = 1; id <= Pool::most_draining + 1; ++id) {
        CHECK(pool.checkout(Ticket{id}, connection) == Actions{Grant{Ticket{id}, WorkerId{id}}});
        pool.reload(shared(1, 0));
        pool.ready(WorkerId{id + 1});
        Actions wanted{Adopt{Generation{id}}, Reloaded{Reloaded::Verdict::done}};
        if (id > Pool::most_draining) wanted.emplace_back(Retire{w1, Reason::drain_timeout});
        CHECK(pool.after(1s) == wanted);
    }
    CHECK(pool.checkin(w2) == Actions{Retire{w2, Reason::reload}});
}

TEST_CASE("a server is probed on time, however often it is lent") {
    Rules rules = shared(1, 0);
    rules.traits.probe_every = 3s;
    SUBCASE("while it is lent, if it is shared") {
        Driver pool = Driver::warm(rules);
        pool.checkout(ann);
        CHECK(pool.after(2s) == Actions{Tend{w1, Chore::probe}});
        CHECK(pool.checkout(bob) == Actions{Grant{bob, w1}});
    }
    SUBCASE("else when it comes back") {
        rules.traits.concurrency = 1;
        Driver pool = Driver::warm(rules);
        pool.checkout(ann);
        CHECK(pool.after(2s) == nothing);
        CHECK(pool.checkin(w1) == Actions{Tend{w1, Chore::probe}});
    }
}

TEST_CASE("a stop serves the connections that wait, and starts workers for them") {
    Driver pool = Driver::warm(sized(1, 0));
    pool.checkout(ann, connection);
    pool.checkout(bob, connection);
    pool.checkout(cat, call);
    CHECK(pool.on(&Pool::stop, pool.now + 3s) == Actions{Refuse{cat, Refusal::stopping}});
    CHECK(pool.checkout(dan, connection) == Actions{Refuse{dan, Refusal::stopping}});
    CHECK(pool.checkin(w1) == Actions{Retire{w1, Reason::spent}});
    CHECK(pool.exited(w1) == Actions{Start{w2, 0}});
    SUBCASE("in time") { CHECK(pool.ready(w2) == Actions{Grant{bob, w2}}); }
    SUBCASE("up to the deadline") {
        CHECK(pool.after(3s) == Actions{Retire{w2, Reason::stop}, Refuse{bob, Refusal::stopping}});
    }
}

TEST_CASE("a worker that the operator names is replaced first, and its call is not cut short") {
    Driver pool = Driver::warm(sized(2, 0));
    pool.checkout(ann, call);
    CHECK(pool.on(&Pool::replace, w1, false) == Actions{Start{w3, 2}});
    CHECK(pool.ready(w3) == Actions{Replaced{w1, true}});
    CHECK(pool.checkin(w1) == Actions{Retire{w1, Reason::requested}});
}

TEST_CASE("the operator is told after two failed starts that the worker stays") {
    Driver pool = Driver::warm(sized(1, 0));
    pool.on(&Pool::replace, w1, false);
    CHECK(std::ranges::count(pool.exited(w2, crash_unused), Action(Replaced{w1, false})) == 0);
    CHECK(std::ranges::count(pool.exited(w3, crash_unused), Action(Replaced{w1, false})) == 1);
}

TEST_CASE("a worker is too large only once it has been used, or under --listen has grown") {
    Rules rules = sized(1, 0);
    rules.traits.max_memory = 100;
    SUBCASE("used") {
        Driver pool = Driver::warm(rules);
        CHECK(pool.pool.weighed(pool.now, w1, 200) == Weight::too_large_unused);
        pool.checkout(ann, call);
        CHECK(pool.pool.weighed(pool.now, w1, 100) == Weight::fits);
        CHECK(pool.pool.weighed(pool.now, w1, 101) == Weight::outgrown);
        CHECK(pool.checkin(w1) == Actions{Retire{w1, Reason::max_memory}});
    }
    SUBCASE("grown") {
        rules.traits.accepts_by_itself = true;
        Driver pool = Driver::warm(rules);
        for (const int bytes : {200, 220}) {
            CHECK(pool.pool.weighed(pool.now, w1, bytes) == Weight::too_large_unused);
        }
        CHECK(pool.on(&Pool::weighed, w1, 221) == Actions{Start{w2, 1}});
    }
}

TEST_CASE("a waiter waits for a worker that its callers have left, as for a start") {
    Driver pool = Driver::warm(sized(1, 0));
    pool.checkout(ann, call);
    for (const Ticket waiter : {bob, cat}) pool.checkout(waiter, call);
    pool.on(&Pool::deserted, w1);
    CHECK(pool.after(20s) == Actions{Refuse{cat, Refusal::timeout}});
    CHECK(pool.checkin(w1) == Actions{Grant{bob, w1}});
}

}  // namespace procpool::pool
