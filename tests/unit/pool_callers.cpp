#include <set>

#include "unit/pool_driver.hpp"

namespace procpool::pool {
namespace {

constexpr ClientId piper{1};
constexpr Checkout piped{.client = piper};

Ticket granted(const Actions& actions) { return std::get<Grant>(actions.at(0)).ticket; }

// The worker that each of 100 keys gets, one call at a time.
std::vector<WorkerId> homes_of_keys(Driver& pool, std::uint64_t& tickets) {
    std::vector<WorkerId> homes;
    for (int key = 0; key < 100; ++key) {
        const auto hash = std::hash<std::string>()(std::to_string(key));
        const Actions actions = pool.checkout(Ticket{++tickets}, {.key = hash});
        pool.checkin(homes.emplace_back(std::get<Grant>(actions.at(0)).worker));
    }
    return homes;
}

}  // namespace

TEST_CASE("a deep pipeline delays others by one round") {
    Driver pool = Driver::warm(sized(1, 0));
    for (const Ticket ticket : {ann, bob, cat}) pool.checkout(ticket, piped);
    pool.checkout(dan, call);
    CHECK(pool.pool.waiting() == 2);
    for (const Ticket ticket : {bob, dan, cat}) CHECK(granted(pool.checkin(w1)) == ticket);
}

TEST_CASE("a named deadline runs in the backlog too") {
    Driver pool = Driver::warm(sized(1, 0));
    for (const Ticket ticket : {ann, bob}) pool.checkout(ticket, piped);
    pool.checkout(cat, {.patience = {Patience::Kind::named, 1s}, .client = piper});
    CHECK(pool.after(1s) == Actions{Refuse{cat, Refusal::timeout}});
}

TEST_CASE("a paused client gets only the call that it urges") {
    Driver pool = Driver::warm(sized(2, 0));
    for (const Ticket ticket : {ann, bob}) {
        CHECK(pool.checkout(ticket, {.client = piper, .paused = true}) == nothing);
    }
    CHECK(pool.on(&Pool::urge, ann, piper) == Actions{Grant{ann, w1}});
    CHECK(pool.on(&Pool::pause, piper, false) == Actions{Grant{bob, w2}});
}

TEST_CASE("an unread request moves on, until even a new worker dies before reading it") {
    Driver pool = Driver::warm(sized(2, 0));
    pool.checkout(ann, call);
    pool.exited(w1);
    CHECK(pool.retry(ann) == Actions{Grant{ann, w2}});
    pool.exited(w2);
    CHECK(pool.retry(ann) == nothing);
    CHECK(pool.ready(w3) == Actions{Grant{ann, w3}});
    pool.exited(w3);
    CHECK(pool.retry(ann) == Actions{Refuse{ann, Refusal::unread}});
}

TEST_CASE("a worker that serves once is not lent again") {
    Rules rules = sized(1, 0);
    rules.traits.one_shot = true;
    Driver pool = Driver::warm(rules);
    pool.checkout(ann);
    SUBCASE("after a reply") {
        pool.on(&Pool::replied, w1);
        CHECK(pool.checkin(w1) == Actions{Retire{w1, Reason::spent}});
    }
    SUBCASE("after a lease without one it is, until it has had a connection") {
        CHECK(pool.checkin(w1) == nothing);
        CHECK(pool.checkout(bob, {Use::connection}) == Actions{Grant{bob, w1}});
        CHECK(pool.checkin(w1) == Actions{Retire{w1, Reason::spent}});
    }
}

TEST_CASE("a worker that comes free takes the calls that wait, up to its batch") {
    Rules rules = sized(1, 0);
    rules.traits.batch = 2;
    Driver pool = Driver::warm(rules);
    CHECK(pool.checkout(ann, call) == Actions{Grant{ann, w1}});
    SUBCASE("and is free once all are over") {
        for (const Ticket ticket : {bob, cat, dan}) pool.checkout(ticket, call);
        CHECK(pool.checkin(w1) == Actions{Grant{bob, w1}, Grant{cat, w1}});
        CHECK(pool.checkin(w1) == nothing);
        CHECK(pool.checkin(w1) == Actions{Grant{dan, w1}});
    }
    SUBCASE("but no stream") {
        pool.checkout(bob, call);
        pool.checkout(cat, {Use::stream});
        CHECK(pool.checkin(w1) == Actions{Grant{bob, w1}});
    }
    SUBCASE("and only so many bytes") {
        for (const Ticket ticket : {bob, cat})
            pool.checkout(ticket, {.bytes = Pool::largest_batch});
        CHECK(pool.checkin(w1) == Actions{Grant{bob, w1}});
    }
}

TEST_CASE("the highest priority goes first, but each that waits gets one turn in eight") {
    Driver pool = Driver::warm(sized(1, 0));
    pool.checkout(Ticket{100}, call);
    for (std::uint64_t i = 0; i < 60; ++i) {
        pool.checkout(Ticket{i + 1}, {.priority = priorities.at(2 - i / 20)});
    }
    std::string turns;
    for (int i = 0; i < 16; ++i) {
        turns += "lnh"[(static_cast<std::size_t>(granted(pool.checkin(w1))) - 1) / 20];
    }
    CHECK(turns == "hhhhhhnlhhhhhhnl");
}

TEST_CASE("a key stays with its worker") {
    Driver pool = Driver::warm(sized(8, 2));
    std::uint64_t tickets = 0;
    const auto before = homes_of_keys(pool, tickets);
    CHECK(std::set(before.begin(), before.end()).size() == 8);
    CHECK(homes_of_keys(pool, tickets) == before);

    const auto moved_to = [&](WorkerId added) {
        pool.ready(added);
        const auto after = homes_of_keys(pool, tickets);
        for (std::size_t key = 0; key < after.size(); ++key) {
            CHECK((after[key] == before[key] || after[key] == added));
        }
        return std::ranges::count(after, added);
    };
    SUBCASE("a resize moves few") {
        pool.on(&Pool::resize, 9, 0);
        const auto moved = moved_to(WorkerId{9});
        CHECK((moved > 0 && moved < 20));
    }
    SUBCASE("a crash moves only those of the dead worker, to its replacement") {
        pool.exited(w3);
        CHECK(moved_to(WorkerId{9}) == std::ranges::count(before, w3));
    }
    SUBCASE("but never waits for it") {
        const auto first = std::get<Grant>(pool.checkout(Ticket{++tickets}, {.key = 7}).at(0));
        const auto second = std::get<Grant>(pool.checkout(Ticket{++tickets}, {.key = 7}).at(0));
        CHECK(first.worker != second.worker);
    }
}

}  // namespace procpool::pool
