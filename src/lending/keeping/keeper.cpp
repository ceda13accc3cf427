#include "lending/keeping/keeper.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "config/keeping.hpp"

namespace procpool::lending {
namespace {

// Each follower gets a copy, and the budget for those is enforced only between turns.
constexpr std::size_t told_in_a_turn = mebibyte;

Failure refusal_by_stop() { return {Code::stopping, "the supervisor is stopping"}; }

}  // namespace

Keeper::Keeper(io::Loop& loop, io::Log& log, const Pools& pools)
    : log_(log),
      pools_(pools),
      budget_(loop, [] {}),
      account_(budget_, [] {}),
      store_(
          loop, [this] { put_all_aside(); },
          [this] {
              if (any_aside_) resume_all();
          }),
      dead_(loop),
      tell_soon_(loop, [this] { tell_followers(); }),
      recover_soon_(loop, [this] { take_up_recovered(); }),
      retry_(loop, [this] {
          for (const io::Callback& again : std::exchange(unstored_, {})) again();
          resume_all();
      }) {
    budget_.set_limit(std::numeric_limits<std::size_t>::max());
}

Keeper::~Keeper() {
    // Or the end of one would start the next.
    stopping_ = true;
    put_all_aside();
    std::size_t lost = 0;
    for (const auto& [pool, count] : store_.totals().calls) lost += count;
    if (lost == 0 || store_.durable()) return;
    const std::string message =
        fmt::format("{} kept calls were dropped, with their keys and outcomes", lost);
    log_.event({.level = io::Level::warn, .event = "lost", .message = message});
}

// ---- What callers ask

// `done` gets the finding, and the follower unless it has left.
template <class Step, class Done>
void Keeper::ask(Follower& follower, std::size_t bytes, Step step, Done done) {
    if (store_.closed()) return follower.tell(refusal_by_stop());
    bytes += KeptBook::live_overhead;
    if (asked_bytes_ > store_.limit() && asked_bytes_ - store_.limit() > room_for_questions) {
        return follower.tell(
            Failure{Code::full, "the disk of the kept calls is behind; try again"});
    }
    asked_bytes_ += bytes;
    const auto asker = std::make_shared<Follower::List>();
    follower.join(*asker);
    store_.ask(std::move(step), [this, bytes, asker, done = std::move(done)](auto& result) {
        asked_bytes_ -= bytes;
        Follower* waiting = asker->empty() ? nullptr : asker->front();
        if (result) return done(*result, waiting);
        complain(result.problem());
        if (waiting == nullptr) return;
        waiting->tell(Failure{.code = Code::full,
                              .summary = result.problem().message,
                              .discreet = "the file of kept calls cannot be used; try again"});
    });
}

void Keeper::keep(std::shared_ptr<RunningPool> pool, std::string request, CallOptions options,
                  bool submitted, Follower& follower) {
    // It is no client's, so it goes straight into the queue.
    options.checkout.client = {};
    options.checkout.paused = false;
    options.checkout.pauses = true;
    pool::Patience& patience = options.checkout.patience;
    if (submitted && patience.kind == pool::Patience::Kind::usual) {
        patience = {pool::Patience::Kind::named, forever};
    }
    if (options.about.id.empty()) options.about.id = fresh_id();
    const auto order = std::make_shared<Order>(Order{std::move(request), std::move(options)});
    const bool is_stored = store_.durable() && !has_secret(*order);
    if (is_stored) {
        order->program = config::identity_of(pool->settings());
        order->asked_at = store_.now();
    }
    auto entry = entry_for(pool->settings(), *order, store_.seed());
    if (!entry) return follower.tell(entry.problem());
    if (submitted) entry->token = fresh_token(pool->name());

    const std::size_t bytes = entry->bytes;
    ask(
        follower, bytes,
        [entry = std::move(*entry), stored = is_stored ? order : nullptr](
            KeptBook& book, Time now) { return book.admit(now, entry, stored.get()); },
        [this, pool = std::move(pool), order, submitted](Finding& finding, Follower* waiting) {
            on_admission(pool, *order, submitted, finding, waiting);
        });
}

void Keeper::on_admission(const std::shared_ptr<RunningPool>& pool, Order& order, bool submitted,
                          Finding& finding, Follower* follower) {
    using Verdict = Finding::Verdict;
    const auto refuse = [&](Code code, const char* why) {
        if (code == Code::full) pool->records().count(code);
        if (follower != nullptr) follower->tell(Failure{code, why});
    };
    switch (finding.verdict) {
        case Verdict::conflict:
            return refuse(Code::bad_request,
                          "that key was used for another request, with other parameters or by "
                          "another caller");
        case Verdict::full:
            return refuse(Code::full, "the kept calls take all that --max-kept allows; try again");
        case Verdict::disk_full:
            complain({"the disk of the kept calls is full, so new ones are refused"});
            return refuse(Code::full, "the disk of the kept calls is full; try again");
        default: break;
    }
    if (finding.verdict == Verdict::opened) {
        if (any_aside_) resume_all();
        // In a stop, it is left to the next supervisor if it can be.
        const bool can_wait = submitted && !order.program.empty();
        KeptCall& call = add(finding.id, pool, std::move(order));
        if (!stopping_) {
            call.start();
        } else {
            can_wait ? call.put_aside() : call.refuse(refusal_by_stop());
        }
    }
    KeptCall* call = live(finding.id);
    if (call != nullptr && submitted) call->has_token = true;
    if (follower == nullptr) return;
    follower->call_id_ = std::move(finding.call_id);
    if (submitted && (call == nullptr || !call->refused)) {
        return follower->tell(worker::Reply{std::move(finding.token)});
    }
    if (call == nullptr) return tell_in_turn(*follower, std::move(finding.outcome));
    follower->join(call->followers);
    turn_away(*call);
}

void Keeper::follow(const std::string& token, Duration patience, Follower& follower) {
    ask(
        follower, token.size(), [token](KeptBook& book, Time now) { return book.find(now, token); },
        [this, patience](Finding& finding, Follower* waiting) {
            if (waiting == nullptr) return;
            if (finding.verdict == Finding::Verdict::unknown) return waiting->tell(no_call());
            waiting->call_id_ = std::move(finding.call_id);
            if (finding.outcome) return tell_in_turn(*waiting, std::move(finding.outcome));
            KeptCall& call = *calls_.at(finding.id);
            if (patience <= Duration()) return waiting->tell(call.pending());
            waiting->join(call.followers);
            waiting->pending_ = [&call] { return call.pending(); };
            waiting->patience_.set_after(patience);
            turn_away(call);
        });
}

void Keeper::cancel(const std::string& token, Follower& follower) {
    ask(
        follower, token.size(),
        [token](KeptBook& book, Time now) { return book.cancel(now, token); },
        [this](const Finding& finding, Follower* waiting) {
            if (KeptCall* call = live(finding.id)) call->cancel();
            if (waiting == nullptr) return;
            const bool known = finding.verdict == Finding::Verdict::found;
            known ? waiting->tell(worker::Reply{}) : waiting->tell(no_call());
        });
}

Failure Keeper::no_call() const {
    const auto keeps = [](const auto& pool) { return pool->settings().keeps_calls(); };
    if (std::ranges::none_of(pools_.list(), keeps)) {
        return {Code::no_call, "no such call; no pool has --keep-results above 0"};
    }
    return {Code::no_call,
            fmt::format("no such call; an outcome is kept for --keep-results{}",
                        store_.durable() ? "" : ", and without a file not across a restart")};
}

std::size_t Keeper::count(const std::string& pool) const {
    const auto found = store_.totals().calls.find(pool);
    return found == store_.totals().calls.end() ? 0 : found->second;
}

// ---- From a call's start to its outcome

KeptCall& Keeper::add(KeptId id, std::shared_ptr<RunningPool> pool, Order order) {
    auto call = std::make_unique<KeptCall>(*this, id, std::move(pool), std::move(order));
    return *calls_.emplace_hint(calls_.end(), id, std::move(call))->second;
}

KeptCall* Keeper::live(KeptId id) {
    const auto found = calls_.find(id);
    return found == calls_.end() ? nullptr : found->second.get();
}

// Those who are there for it get the `whole` outcome, even if it cannot be kept.
void Keeper::store_outcome(KeptCall& call, const SharedAnswer& whole, const SharedAnswer& kept) {
    store_.ask(
        [id = call.id, refused = call.refused, kept](KeptBook& book, Time now) {
            refused ? book.forget(id) : book.finish(now, id, kept);
            return Finding{};
        },
        [this, id = call.id, whole, kept](const auto& result) {
            KeptCall* ended = live(id);
            if (ended == nullptr) return;
            if (result) return conclude(*ended, whole);
            complain(result.problem());
            const bool large = size_of(*kept) > KeptBook::live_overhead;
            unstored_.emplace_back(
                [this, id, whole, less = large ? without_room(*kept, "the disk") : kept] {
                    if (KeptCall* again = live(id)) store_outcome(*again, whole, less);
                });
            resume_later();
        });
}

void Keeper::conclude(KeptCall& call, const SharedAnswer& outcome) {
    while (!call.followers.empty()) tell_in_turn(*call.followers.front(), outcome);
    dead_.bury(std::move(calls_.extract(call.id).mapped()));
}

void Keeper::tell_in_turn(Follower& follower, SharedAnswer outcome) {
    follower.outcome_ = std::move(outcome);
    follower.join(untold_);
    tell_soon_.schedule();
}

void Keeper::tell_followers() {
    for (std::size_t told = 0; !untold_.empty();) {
        if (told > told_in_a_turn) return tell_soon_.schedule_next_turn();
        Follower& follower = *untold_.front();
        told += size_of(*follower.outcome_);
        follower.tell(*follower.outcome_);
    }
}

void Keeper::complain(const Problem& problem) {
    if (!complaints_.allows(io::now())) return;
    log_.event({.level = io::Level::error, .event = "limit", .message = problem.message});
}

// ---- When calls must not start

// While the disk stalls, a kept call must not sit on a worker that another caller could use.
void Keeper::put_all_aside() {
    any_aside_ = true;
    // Those that hold a worker go last, or it would be lent to the next.
    for (const auto stage : {KeptCall::Stage::waiting, KeptCall::Stage::marking}) {
        for (const auto& [id, call] : calls_) {
            if (call->stage() == stage) call->put_aside();
        }
    }
}

void Keeper::resume_all() {
    if (holds_back()) return;
    any_aside_ = false;
    for (const auto& [id, call] : calls_) call->resume();
}

void Keeper::resume_later() {
    if (!retry_.pending()) retry_.set_after(1s);
}

void Keeper::stop_starting() {
    stopping_ = true;
    put_all_aside();
    for (const auto& [id, call] : calls_) {
        call->unmark_if_aside();
        turn_away(*call);
    }
}

void Keeper::stop_waiting() {
    ending_ = true;
    for (const auto& [id, call] : calls_) turn_away(*call);
}

// For those who wait for a call that this supervisor will not start.
void Keeper::turn_away(KeptCall& call) {
    if (!stopping_ || call.stage() != KeptCall::Stage::put_aside || call.followers.empty()) return;
    // Nobody was promised it, and STOPPING must mean that it can be sent elsewhere.
    if (!call.has_token) return call.refuse(refusal_by_stop());
    if (!store_.durable()) return call.give_up(refusal_by_stop());
    while (ending_ && !call.followers.empty()) call.followers.front()->tell(call.pending());
}

}  // namespace procpool::lending
