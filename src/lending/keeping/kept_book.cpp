#include "lending/keeping/kept_book.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/fatal.hpp"

namespace procpool::lending {
namespace {

using Verdict = KeptBook::Finding::Verdict;

SharedAnswer share(Failure failure) {
    return std::make_shared<const worker::Answer>(std::move(failure));
}

}  // namespace

std::size_t size_of(const worker::Answer& outcome) {
    if (outcome) return outcome->bytes.size() + outcome->type.size();
    const Failure& failure = outcome.problem();
    return failure.summary.size() + failure.details.size() + failure.output.size() +
           failure.discreet.value_or("").size();
}

SharedAnswer without_room(const worker::Answer& outcome, std::string_view what) {
    if (outcome) {
        return share(
            {Code::failed, fmt::format("the call ran, but {} left no room for its reply", what)});
    }
    return share({.code = outcome.problem().code,
                  .summary = fmt::format("{} left no room for the reason; the log has it", what),
                  .status = outcome.problem().status});
}

Failure cancellation() { return {Code::cancelled, "the call was cancelled; it may have run"}; }

KeptBook::Recovery KeptBook::recover(Time now, const Objection& objection) {
    std::vector<KeptEntry> unended;
    table_.for_each([&](const KeptEntry& entry) {
        last_id_ = static_cast<std::int64_t>(entry.id);
        totals_.bytes += entry.bytes;
        ++totals_.calls[entry.pool];
        totals_.next_expiry = std::min(totals_.next_expiry, entry.expires_at);
        if (entry.stage != KeptStage::ended) unended.push_back(entry);
    });
    Recovery recovery;
    const auto fail = [&](KeptId id, Failure failure, std::size_t& count) {
        finish(now, id, share(std::move(failure)));
        ++count;
    };
    for (KeptEntry& entry : unended) {
        const KeptId id = entry.id;
        if (entry.stage == KeptStage::running) {
            fail(id, {Code::crashed, "the supervisor ended while the call ran"}, recovery.crashed);
        } else if (auto order = table_.order(id); !order) {
            fail(id,
                 {Code::unavailable,
                  "the call did not run: the supervisor ended, and a password is never stored"},
                 recovery.not_run);
        } else if (Waiting call{std::move(entry), std::move(*order)}; auto why = objection(call)) {
            fail(id, std::move(*why), recovery.not_run);
        } else {
            recovery.waiting.push_back(std::move(call));
        }
    }
    return recovery;
}

Outcome KeptBook::together(const std::function<void()>& changes) {
    Totals before = totals_;
    try {
        table_.begin();
        changes();
        table_.commit();
        return {};
    } catch (const Fatal& error) {
        table_.roll_back();
        totals_ = std::move(before);
        return Problem{error.what()};
    }
}

KeptBook::Finding KeptBook::admit(Time now, KeptEntry entry, const Order* order) {
    if (auto known = entry.key.empty() ? std::nullopt : table_.with_key(entry.key)) {
        if (known->expires_at <= now) {
            erase(*known);
        } else if (known->digest != entry.digest) {
            return {Verdict::conflict};
        } else {
            if (known->token.empty() && !entry.token.empty()) {
                known->token = entry.token;
                table_.update(*known);
            }
            return found(std::move(*known), entry.token.empty());
        }
    }
    entry.bytes += live_overhead + entry.key.size();
    if (totals_.bytes + entry.bytes > limit_) return {Verdict::full};
    if (!table_.has_room()) return {Verdict::disk_full};

    entry.id = KeptId{++last_id_};
    table_.add(entry);
    if (order != nullptr) table_.put_order(entry.id, *order);
    totals_.bytes += entry.bytes;
    ++totals_.calls[entry.pool];
    return {Verdict::opened, entry.id, std::move(entry.token), std::move(entry.call_id)};
}

KeptBook::Finding KeptBook::find(Time now, const std::string& token) {
    auto entry = unexpired(now, token);
    return entry ? found(std::move(*entry), true) : Finding{};
}

// It stays charged for its request, which may come back.
void KeptBook::set_running(KeptId id, bool running) {
    auto entry = table_.with_id(id);
    if (!entry || entry->stage == KeptStage::ended) return;
    entry->stage = running ? KeptStage::running : KeptStage::waiting;
    table_.update(*entry);
}

void KeptBook::finish(Time now, KeptId id, const SharedAnswer& outcome) {
    auto entry = table_.with_id(id);
    if (!entry || entry->stage == KeptStage::ended) return;
    if (entry->stage == KeptStage::waiting) entry->key.clear();
    if (entry->key.empty() && entry->token.empty()) return erase(*entry);

    const std::size_t size = size_of(*outcome);
    const std::size_t wanted = ended_overhead + entry->key.size() + size;
    if (wanted <= entry->bytes || totals_.bytes - entry->bytes + wanted <= limit_) {
        return end(now, *entry, outcome, size);
    }
    end(now, *entry, without_room(*outcome, "--max-kept"), 0);
}

KeptBook::Finding KeptBook::cancel(Time now, const std::string& token) {
    auto entry = unexpired(now, token);
    if (!entry) return {};
    end(now, *entry, share(cancellation()), 0);
    return found(std::move(*entry), false);
}

void KeptBook::forget(KeptId id) {
    if (const auto entry = table_.with_id(id)) erase(*entry);
}

void KeptBook::expire(Time now, std::size_t most) {
    for (; most > 0 && totals_.next_expiry <= now; --most) {
        const auto first = table_.first_to_expire();
        if (first && first->expires_at <= now) {
            erase(*first);
        } else {
            totals_.next_expiry = first ? first->expires_at : forever;
        }
    }
}

std::optional<KeptEntry> KeptBook::unexpired(Time now, const std::string& token) {
    auto entry = table_.with_token(token);
    return entry && entry->expires_at > now ? std::move(entry) : std::nullopt;
}

KeptBook::Finding KeptBook::found(KeptEntry entry, bool with_outcome) {
    Finding finding{Verdict::found, entry.id, std::move(entry.token), std::move(entry.call_id)};
    if (with_outcome && entry.stage == KeptStage::ended) {
        finding.outcome = table_.outcome(entry.id);
        bytes_read_ += size_of(*finding.outcome);
    }
    return finding;
}

void KeptBook::end(Time now, KeptEntry& entry, const SharedAnswer& outcome,
                   std::size_t outcome_bytes) {
    const std::size_t bytes = ended_overhead + entry.key.size() + outcome_bytes;
    totals_.bytes += bytes - std::exchange(entry.bytes, bytes);
    if (std::exchange(entry.stage, KeptStage::ended) != KeptStage::ended) {
        entry.expires_at = std::min(now + entry.keep_for, forever);
        totals_.next_expiry = std::min(totals_.next_expiry, entry.expires_at);
    }
    table_.update(entry);
    table_.put_outcome(entry.id, outcome);
}

void KeptBook::erase(const KeptEntry& entry) {
    table_.erase(entry.id);
    totals_.bytes -= entry.bytes;
    if (--totals_.calls.at(entry.pool) == 0) totals_.calls.erase(entry.pool);
}

}  // namespace procpool::lending
