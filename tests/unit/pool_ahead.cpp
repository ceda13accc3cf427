#include "unit/pool_driver.hpp"

namespace procpool::pool {
namespace {

constexpr Checkout from_pipeline{.use = Use::call, .client = ClientId{1}};
constexpr Checkout from_another{.use = Use::call, .client = ClientId{2}};

// Its calls have been instant. Now ann's runs on w1, and bob's on w2 with cat's behind it.
Driver with_a_call_ahead(const Checkout& lead, const Checkout& behind) {
    Driver pool(sized(2, 0));
    for (const WorkerId id : {w1, w2}) {
        pool.pool.answers_in_turn(id);
        pool.ready(id);
    }
    pool.after(Pool::proof_time);
    for (std::uint64_t ticket = 100; ticket < 200; ++ticket) {
        pool.checkin(std::get<Grant>(pool.checkout(Ticket{ticket}, call).at(0)).worker);
    }
    REQUIRE(pool.checkout(ann, lease) == Actions{Grant{ann, w1}});
    REQUIRE(pool.checkout(bob, lead) == Actions{Grant{bob, w2}});
    REQUIRE(pool.checkout(cat, behind) == Actions{Grant{cat, w2}});
    return pool;
}

}  // namespace

TEST_CASE("a call behind another client's slow one is soon recalled") {
    for (const auto& [lead, behind] : {std::pair(from_pipeline, from_another), {call, call}}) {
        Driver pool = with_a_call_ahead(lead, behind);
        CHECK(pool.after(Pool::slow_lead) == Actions{Recall{w2}});
    }
}

TEST_CASE("a pipeline's own calls are recalled later, while every worker is busy") {
    Driver pool = with_a_call_ahead(from_pipeline, from_pipeline);
    CHECK(pool.after(Pool::slow_own_lead - Pool::slow_lead) == nothing);
    CHECK(pool.after(Pool::slow_lead) == Actions{Recall{w2}});
}

TEST_CASE("a pipeline's own calls are soon recalled once a worker is free") {
    Driver pool = with_a_call_ahead(from_pipeline, from_pipeline);
    CHECK(pool.after(Pool::slow_lead) == nothing);
    pool.checkin(w1);
    CHECK(pool.after(Pool::slow_lead) == Actions{Recall{w2}});
}

TEST_CASE("a call that is handed back in a stop is refused, though a connection still waits") {
    Driver pool = with_a_call_ahead(call, call);
    pool.checkout(dan, {Use::connection});
    pool.on(&Pool::stop, pool.now + 10s);
    CHECK(pool.on(&Pool::hand_back, w2, std::vector{cat}) ==
          Actions{Refuse{cat, Refusal::stopping}});
}

}  // namespace procpool::pool
