// Sending ahead. While every worker is busy and calls are quick, a worker that answers in turn gets
// further calls behind the one that it runs, which is called its lead.

#include "pool/pool.hpp"

namespace procpool::pool {
namespace {

// A large pool compares only so many workers for each call, and others for the next.
constexpr std::size_t most_compared = 4;
// One slow call among many quick ones should stop the sending for only a moment.
constexpr Duration longest_sample = 4ms;
constexpr int samples_averaged = 16;

bool serves_one_client(const WorkerRecord& worker) {
    const auto holders = worker.holders.all();
    const ClientId client = holders.front().checkout.client;
    return client != ClientId{} && std::ranges::all_of(holders, [client](const Caller& each) {
               return each.checkout.client == client;
           });
}

}  // namespace

void Pool::answers_in_turn(WorkerId id) {
    WorkerRecord* worker = roster_.find(id);
    if (worker == nullptr || !worker->starting()) return;
    const Traits& traits = worker->traits;
    worker->in_turn = !traits.resets && !traits.shared() && !traits.one_shot;
}

// The worker that the call may go ahead to, if there is one.
WorkerRecord* Pool::leader_for(const Checkout& checkout) {
    if (pace_ > work_ahead || roster_.busy() < rules_.capacity() || !checkout.is_plain_call() ||
        checkout.bytes > largest_ahead) {
        return nullptr;
    }
    const auto room = std::min(most_ahead, static_cast<std::size_t>(work_ahead / (pace_ + 1ns)));
    auto& serving = roster_.in(Stage::serving);
    WorkerRecord* best = nullptr;
    auto next = serving.begin();
    for (std::size_t compared = 0; compared < most_compared && next != serving.end(); ++compared) {
        WorkerRecord& worker = *next++;
        const std::uint64_t most_uses = worker.traits.max_uses;
        const bool has_room = worker.leading_since && now_ < *worker.leading_since + slow_lead &&
                              worker.ahead < room &&
                              (most_uses == 0 || worker.uses + worker.holders.size() < most_uses);
        if (has_room && (best == nullptr || worker.ahead < best->ahead)) best = &worker;
    }
    if (next != serving.end()) serving.splice(serving.end(), serving, serving.begin(), next);
    return best;
}

void Pool::send_ahead(WorkerRecord& worker, const Caller& caller) {
    worker.holders.add(caller);
    roster_.recount(worker);
    roster_.set_alarm_if_sooner(worker, Alarm::slow,
                                worker.leading_since.value_or(now_) + slow_lead);
    actions_.emplace_back(Grant{caller.ticket, worker.id});
}

// A call has ended, and the next that it has begins.
void Pool::note_pace(WorkerRecord& worker) {
    const Duration took = worker.leading_since ? now_ - *worker.leading_since : longest_sample;
    pace_ += (std::min(took, longest_sample) - pace_) / samples_averaged;
    worker.leading_since = now_;
}

// The alarm is not moved at each answer, since that would cost more than ringing early does.
void Pool::watch_lead(WorkerRecord& worker) {
    if (worker.ahead == 0) return;
    const Time began = worker.leading_since.value_or(Time::min());
    const Time due = began + slow_lead;
    if (due > now_) return roster_.set_alarm(worker, Alarm::slow, due);
    const bool patient = roster_.busy() >= rules_.capacity() && serves_one_client(worker);
    if (!patient || began + slow_own_lead <= now_) actions_.emplace_back(Recall{worker.id});
    // It stays set, since the lead may turn out to have ended, with the next one just as slow.
    roster_.set_alarm(worker, Alarm::slow, now_ + slow_lead);
}

void Pool::hand_back(Time now, WorkerId id, std::span<const Ticket> tickets) {
    now_ = now;
    WorkerRecord* worker = roster_.find(id);
    for (auto ticket = tickets.rbegin(); ticket != tickets.rend(); ++ticket) {
        const auto caller = worker != nullptr ? worker->holders.remove(*ticket) : std::nullopt;
        if (!caller) continue;
        if (stopping()) {
            refuse(*ticket, Refusal::stopping);
            continue;
        }
        queue_.add({*caller, caller->waits_until, caller->waits_until}, true);
        backlog_.joined_queue(*caller);
    }
    if (worker != nullptr && worker->busy()) {
        worker->leading_since.reset();
        roster_.recount(*worker);
        if (worker->holders.empty()) {
            // It chose to take turns, as it does when a call has printed.
            pace_ = std::max<std::chrono::nanoseconds>(pace_, slow_lead);
            take_back(*worker);
        }
    }
    advance(now);
}

}  // namespace procpool::pool
