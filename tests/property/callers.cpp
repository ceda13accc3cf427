#include "callers.hpp"

#include <algorithm>

#include "pool/queue.hpp"

namespace procpool::pool {

Checkout Callers::random_checkout(unsigned pick) const {
    const unsigned shift = pick / next_priority;
    pick %= next_priority;
    const ClientId client{pick / 108 % 2 == 0 ? 0 : 1 + pick / 216 % 2};
    const bool mixed = shift > 0 || pick / 432 % 3 == 0;
    return {.use = pick % 3 == 0 ? Use::call : static_cast<Use>(pick / 1296 % 4),
            .patience = {static_cast<Patience::Kind>(pick / 3 % 3),
                         pick / 9 % 4 == 3 ? forever : Duration(1s) * (1 + pick / 9 % 4)},
            .client = client,
            .paused = paused_.contains(client),
            .priority = mixed ? priorities.at((pick / 36 + shift) % 3) : Priority::normal,
            .key = pick % 5 == 0 ? std::optional(pick) : std::nullopt,
            .timed = pick % 11 == 10,
            .may_split = pick % 13 == 12,
            .pauses = pick % 7 == 6,
            .accepted = pick % 17 == 16,
            .preferred = WorkerId{pick % 19 < 8 ? pick % 19 : 0}};
}

void Callers::add(const Caller& caller, Time now, const Rules& rules) {
    const bool direct = caller.retried || caller.checkout.client == ClientId{};
    const bool named = caller.checkout.patience.kind == Patience::Kind::named;
    // The pool's own limits run from when it joins the queue.
    const Time deadline = named || !direct ? caller.named_deadline(now) : now + rules.start_timeout;
    waiting_.insert(caller.retried ? waiting_.begin() : waiting_.end(),
                    {caller, deadline, direct, direct || !caller.checkout.paused});
}

void Callers::hand_back(Ticket ticket) {
    const Waiting former = ahead_.extract(ticket).mapped();
    waiting_.push_front({former.caller, former.deadline, true, true});
}

Caller Callers::serve(Ticket ticket, Time now, bool ahead) {
    const auto served = find(ticket);
    const Checkout& checkout = served->caller.checkout;
    require(now < served->deadline, "an expired waiter gets no worker");
    require(served->may_be_queued, "a paused client gets only what it urges");
    for (auto older = waiting_.begin(); older != served; ++older) {
        const Checkout& other = older->caller.checkout;
        if (other.priority != checkout.priority) continue;
        require(!older->surely_queued, "a worker goes to the oldest waiter of a priority");
        require(other.client != checkout.client || checkout.patience.kind == Patience::Kind::none ||
                    served->caller.retried,
                "a client's checkouts keep their order");
    }
    count_turn(*served);
    ahead_.erase(ticket);
    if (ahead) ahead_.emplace(ticket, *served);
    return remove(ticket);
}

void Callers::count_turn(const Waiting& served) {
    const Priority priority = served.caller.checkout.priority;
    for (Waiting& each : waiting_) {
        const bool own_turn = each.caller.checkout.priority == priority;
        each.passed_over = own_turn || !each.surely_queued ? 0 : each.passed_over + 1;
        require(each.passed_over < static_cast<int>(Queue::longest_round), "no priority starves");
    }
}

Caller Callers::remove(Ticket ticket) {
    const auto found = find(ticket);
    const Caller caller = found->caller;
    waiting_.erase(found);
    return caller;
}

std::list<Callers::Waiting>::iterator Callers::find(Ticket ticket) {
    const auto found =
        std::ranges::find(waiting_, ticket, [](const Waiting& each) { return each.caller.ticket; });
    require(found != waiting_.end(), "a checkout gets exactly one answer");
    return found;
}

bool Callers::toggle_pause(ClientId client) {
    if (paused_.insert(client).second) return true;
    paused_.erase(client);
    for (Waiting& each : waiting_) each.may_be_queued |= each.caller.checkout.client == client;
    return false;
}

const Caller* Callers::choose(unsigned pick) const {
    return empty() ? nullptr : &std::next(waiting_.begin(), pick % waiting_.size())->caller;
}

void Callers::check_queue(std::size_t length, const Rules& rules) const {
    most_places_ =
        std::max(most_places_, rules.capacity() * rules.traits.batch * rules.traits.concurrency);
    std::size_t least = 0;
    std::size_t most = 0;
    std::map<std::pair<ClientId, Priority>, std::size_t> lines;
    for (const Waiting& each : waiting_) {
        const Checkout& checkout = each.caller.checkout;
        least += each.surely_queued ? 1 : 0;
        const bool unlimited = each.surely_queued || checkout.patience.kind == Patience::Kind::none;
        most += unlimited || ++lines[{checkout.client, checkout.priority}] <= most_places_ ? 1 : 0;
    }
    const bool one_may_go = std::ranges::any_of(waiting_, [this](const Waiting& each) {
        return !paused_.contains(each.caller.checkout.client);
    });
    require(length >= least && (length > 0 || !one_may_go),
            "a checkout waits until it is answered");
    require(length <= most, "a client has only so many places in the queue");
}

}  // namespace procpool::pool
