#pragma once

#include <doctest/doctest.h>

#include <vector>

#include "../property/describe.hpp"
#include "pool/pool.hpp"

namespace procpool::pool {

using Actions = std::vector<Action>;
inline const Actions nothing;

constexpr Ticket ann{1}, bob{2}, cat{3}, dan{4};
constexpr WorkerId w1{1}, w2{2}, w3{3}, w4{4}, w5{5}, w6{6};
constexpr Generation g0{0}, g1{1};

constexpr Checkout call{Use::call};
constexpr Checkout lease{Use::lease};
constexpr Checkout no_wait{Use::lease, {Patience::Kind::none}};
constexpr Checkout waiting_for(Duration limit) {
    return {Use::lease, {Patience::Kind::named, limit}};
}

constexpr Ending crash{Reason::crashed};
constexpr Ending crash_unused{Reason::crashed, true};

inline Rules sized(std::size_t size, std::size_t max_overflow) {
    return {.size = size,
            .max_overflow = max_overflow,
            .max_waiting = 100,
            .wait_timeout = 5s,
            .start_timeout = 30s,
            .traits = {.has_readiness_check = true}};
}

// A pool and a clock. Each event returns the actions that it led to.
class Driver {
public:
    // The first workers have been started, but are not ready.
    explicit Driver(const Rules& rules) : pool(now, rules, 1) { take(); }

    // They are ready, and have proved themselves.
    static Driver warm(const Rules& rules) {
        Driver driver(rules);
        for (const WorkerId id : driver.pool.roster().ids()) driver.ready(id);
        driver.after(Pool::proof_time);
        return driver;
    }

    Actions checkout(Ticket ticket, Checkout request = lease) {
        return on(&Pool::checkout, ticket, request);
    }
    Actions cancel(Ticket ticket) { return on(&Pool::cancel, ticket, ClientId{}); }
    Actions retry(Ticket ticket) { return on(&Pool::retry, ticket); }
    // By its first holder.
    Actions checkin(WorkerId id) {
        const auto holders = pool.roster().at(id).holders.all();
        return on(&Pool::checkin, id, holders.empty() ? Ticket{} : holders.front().ticket);
    }
    Actions ready(WorkerId id) { return on(&Pool::ready, id); }
    Actions tended(WorkerId id) { return on(&Pool::tended, id); }
    Actions exited(WorkerId id, Ending ending = crash) { return on(&Pool::exited, id, ending); }
    Actions reload(const Rules& rules) { return on(&Pool::reload, rules); }

    template <class Event, class... Args> Actions on(Event event, Args... args) {
        (pool.*event)(now, args...);
        return take();
    }

    // Like a real timer, it wakes the pool only when the pool has asked for that.
    Actions after(Duration delay) {
        const Time end = now + delay;
        while (pool.next_deadline() <= end) pool.advance(now = pool.next_deadline());
        now = end;
        return take();
    }

    Time now{};
    Pool pool;

private:
    Actions take() {
        Actions actions;
        pool.take_actions(actions);
        return actions;
    }
};

}  // namespace procpool::pool

template <> struct doctest::StringMaker<procpool::pool::Actions> {
    static String convert(const procpool::pool::Actions& actions) {
        std::string text;
        for (const auto& action : actions) text += procpool::pool::describe(action) + "; ";
        return text.c_str();
    }
};
