#include "lending/keeper.hpp"

#include <fmt/format.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <limits>

#include "base/random.hpp"
#include "config/http.hpp"

namespace procpool::lending {
namespace {

// Each follower gets a copy, and the budget for those is enforced only between turns.
constexpr std::size_t told_in_a_turn = mebibyte;
constexpr std::size_t expiries_in_a_turn = 2000;

// A client draws a new boundary each time that it sends a form, so a form counts as what it holds.
KeptBook::Digest digest_of(std::string_view request, const About& about, std::uint64_t seed) {
    std::vector<std::pair<std::string_view, std::string_view>> parameters;
    const auto add = [&](const Parameters& more) {
        for (const auto& each : more.list()) parameters.emplace_back(each.name, each.value);
    };
    add(about.parameters);
    if (about.form && *about.form) {
        const Form& form = **about.form;
        add(form.fields);
        request = request.substr(std::min(form.file_start, request.size()), form.file_size);
    }
    std::ranges::sort(parameters);
    std::string spelled;
    for (const auto& [name, value] : parameters) {
        spelled += fmt::format("{} {} {}{}", name.size(), value.size(), name, value);
    }
    const XXH128_hash_t hash = XXH3_128bits_withSeed(
        request.data(), request.size(), XXH3_64bits_withSeed(spelled.data(), spelled.size(), seed));
    return {hash.low64, hash.high64};
}

std::size_t size_of(const worker::Answer& outcome) {
    if (outcome) return outcome->bytes.size() + outcome->type.size();
    const Failure& failure = outcome.problem();
    return failure.summary.size() + failure.details.size() + failure.output.size() +
           failure.discreet.value_or("").size();
}

Failure without_room(const worker::Answer& outcome) {
    if (outcome) return {Code::failed, "the call ran, but --max-kept left no room for its reply"};
    return {.code = outcome.problem().code,
            .summary = "--max-kept left no room for the reason; the log has it",
            .status = outcome.problem().status};
}

Failure still_pending() { return {Code::pending, "the call has not ended yet; ask again"}; }

Failure cancellation() { return {Code::cancelled, "the call was cancelled; it may have run"}; }

}  // namespace

// ---- Followers

Follower::Follower(io::Loop& loop, CallSink& sink)
    : sink_(sink), patience_(loop, [this] { tell(still_pending()); }) {}

void Follower::join(List& list) {
    leave();
    list_ = &list;
    place_ = list.insert(list.end(), this);
}

void Follower::leave() {
    patience_.cancel();
    if (list_ != nullptr) std::exchange(list_, nullptr)->erase(place_);
}

void Follower::tell(worker::Answer answer) {
    leave();
    outcome_.reset();
    answer ? sink_.on_reply(std::move(*answer)) : sink_.on_failure(answer.problem());
}

// ---- One kept call

class Keeper::Kept final : Pinned, public CallSink {
public:
    Kept(Keeper& keeper, KeptId own_id, std::string pool_name)
        : id(own_id), pool(std::move(pool_name)), keeper_(keeper) {}

    const KeptId id;
    const std::string pool;
    std::string call_id;
    std::string token;           // Empty unless it was submitted.
    std::unique_ptr<Call> call;  // Until it has an outcome.
    std::shared_ptr<const worker::Answer> outcome;
    Follower::List followers;

private:
    void on_running(bool running) override { keeper_.book_.set_running(id, running); }
    void on_failure(const Failure& failure) override { keeper_.finish(*this, failure); }
    void on_reply(worker::Reply reply) override {
        // Now, since a reload may change the pool or remove it.
        if (reply.type.empty()) reply.type = config::reply_type(call->pool().settings());
        reply.bytes.shrink_to_fit();
        keeper_.finish(*this, std::move(reply));
    }

    Keeper& keeper_;
};

// ---- All of them

Keeper::Keeper(io::Loop& loop, io::Log& log, const Pools& pools)
    : log_(log),
      pools_(pools),
      seed_(random_number()),
      budget_(loop, [] {}),
      account_(budget_, [] {}),
      dead_(loop),
      ended_calls_(loop),
      tell_soon_(loop, [this] { tell_followers(); }),
      expiry_(loop, [this] { expire(); }) {
    budget_.set_limit(std::numeric_limits<std::size_t>::max());
}

Keeper::~Keeper() {
    if (kept_.empty()) return;
    const std::string message =
        fmt::format("{} kept calls were dropped, with their keys and outcomes", kept_.size());
    log_.event({.level = io::Level::warn, .event = "lost", .message = message});
    // Giving one up may end another, which may then be removed.
    while (!kept_.empty()) {
        const KeptId id = kept_.begin()->first;
        kept_.at(id)->call.reset();
        remove(id);
    }
}

Result<Keeper::Admitted, Failure> Keeper::admit(std::shared_ptr<RunningPool> pool,
                                                std::string request, CallOptions options) {
    if (!keeps_calls(pool->settings())) {
        return Failure{Code::bad_request,
                       "pool " + pool->name() + " keeps no calls; give it --keep-results above 0"};
    }
    if (options.checkout.use == pool::Use::stream) return cannot_stream();
    KeptBook::Application application{.bytes = request.size() + options.about.held(),
                                      .keep_for = *pool->settings().keep_results};
    if (const std::optional<std::string>& key = options.once) {
        if (key->empty() || key->size() > longest_once_key) {
            return Failure{Code::bad_request,
                           fmt::format("a key is 1 to {} bytes", longest_once_key)};
        }
        application.key = pool->name() + ':' + *key;
        application.digest = digest_of(request, options.about, seed_);
    }
    using Verdict = KeptBook::Admission::Verdict;
    const auto [verdict, id] = book_.admit(std::move(application));
    if (verdict == Verdict::joined) return Admitted{kept_.at(id).get(), false};
    if (verdict == Verdict::conflict) {
        return Failure{Code::bad_request,
                       "that key was used for another request, or with other parameters"};
    }
    if (verdict == Verdict::full) {
        pool->records().count(Code::full);
        return Failure{Code::full, "the kept calls take all that --max-kept allows; try again"};
    }

    Kept& kept = *kept_.emplace(id, std::make_unique<Kept>(*this, id, pool->name())).first->second;
    ++counts_[kept.pool];
    // It is no client's, so it goes straight into the queue.
    options.checkout.client = {};
    options.checkout.paused = false;
    kept.call = std::make_unique<Call>(std::move(pool), account_, std::move(request),
                                       std::move(options), kept);
    kept.call_id = kept.call->id();
    return Admitted{&kept, true};
}

void Keeper::call_once(std::shared_ptr<RunningPool> pool, std::string request, CallOptions options,
                       Follower& follower) {
    const auto admitted = admit(std::move(pool), std::move(request), std::move(options));
    if (!admitted) return follower.tell(admitted.problem());
    attach(*admitted->kept, follower);
    if (admitted->is_new) admitted->kept->call->start();
}

Result<std::string, Failure> Keeper::submit(std::shared_ptr<RunningPool> pool, std::string request,
                                            CallOptions options) {
    pool::Patience& patience = options.checkout.patience;
    if (patience.kind == pool::Patience::Kind::usual) {
        patience = {pool::Patience::Kind::named, forever};
    }
    const auto admitted = admit(std::move(pool), std::move(request), std::move(options));
    if (!admitted) return admitted.problem();
    Kept& kept = *admitted->kept;
    if (admitted->is_new) kept.call->start();
    // One that is refused at once has been forgotten, though it lasts to the end of this turn.
    if (admitted->is_new && kept.outcome) return kept.outcome->problem();
    if (kept.token.empty()) {
        kept.token = kept.pool + '-' + random_token();
        tokens_.emplace(kept.token, &kept);
    }
    return kept.token;
}

void Keeper::follow(const std::string& token, Duration patience, Follower& follower) {
    const auto found = tokens_.find(token);
    if (found == tokens_.end()) return follower.tell(no_call());
    Kept& kept = *found->second;
    attach(kept, follower);
    if (kept.outcome) return;
    patience > Duration() ? follower.patience_.set_after(patience) : follower.tell(still_pending());
}

std::optional<Failure> Keeper::cancel(const std::string& token) {
    const auto found = tokens_.find(token);
    if (found == tokens_.end()) return no_call();
    Kept& kept = *found->second;
    kept.call ? kept.call->give_up(cancellation()) : finish(kept, cancellation());
    return std::nullopt;
}

Failure Keeper::cannot_stream() {
    return {Code::bad_request, "a stream cannot be kept, so it cannot have a key or be submitted"};
}

Failure Keeper::no_call() const {
    const auto keeps = [](const auto& pool) { return keeps_calls(pool->settings()); };
    return {Code::no_call,
            std::ranges::any_of(pools_.list(), keeps)
                ? "no such call; an outcome is kept for --keep-results, and not across a restart"
                : "no such call; no pool has --keep-results above 0"};
}

std::size_t Keeper::count(const std::string& pool) const {
    const auto found = counts_.find(pool);
    return found == counts_.end() ? 0 : found->second;
}

void Keeper::attach(Kept& kept, Follower& follower) {
    follower.call_id_ = kept.call_id;
    kept.outcome ? follower.tell(*kept.outcome) : follower.join(kept.followers);
}

void Keeper::finish(Kept& kept, worker::Answer outcome) {
    const auto whole = std::make_shared<const worker::Answer>(std::move(outcome));
    kept.outcome = whole;
    if (!*whole && whole->problem().code == Code::cancelled) {
        book_.cancel(io::now(), kept.id);
    } else if (!book_.finish(io::now(), kept.id, size_of(*whole))) {
        kept.outcome = std::make_shared<const worker::Answer>(without_room(*whole));
    }
    if (kept.call) ended_calls_.bury(std::move(kept.call));
    // Those who are there for it get the outcome, even if it cannot be kept.
    while (!kept.followers.empty()) {
        Follower& follower = *kept.followers.front();
        follower.outcome_ = whole;
        follower.join(untold_);
    }
    if (kept.token.empty() && !book_.has_key(kept.id)) {
        book_.forget(kept.id);
        remove(kept.id);
    }
    expiry_.set(book_.next_expiry());
    tell_followers();
}

void Keeper::tell_followers() {
    for (std::size_t told = 0; !untold_.empty();) {
        if (told > told_in_a_turn) return tell_soon_.schedule_next_turn();
        Follower& follower = *untold_.front();
        told += size_of(*follower.outcome_);
        follower.tell(*follower.outcome_);
    }
}

void Keeper::expire() {
    const Time now = io::now();
    for (std::size_t count = 0; count < expiries_in_a_turn; ++count) {
        const auto id = book_.expire_one(now);
        if (!id) break;
        remove(*id);
    }
    expiry_.set(book_.next_expiry());
}

void Keeper::remove(KeptId id) {
    std::unique_ptr<Kept> kept = std::move(kept_.extract(id).mapped());
    tokens_.erase(kept->token);
    if (--counts_.at(kept->pool) == 0) counts_.erase(kept->pool);
    dead_.bury(std::move(kept));
}

}  // namespace procpool::lending
