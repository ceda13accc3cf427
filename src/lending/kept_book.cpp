#include "lending/kept_book.hpp"

#include <utility>

namespace procpool::lending {

KeptBook::Admission KeptBook::admit(Application application) {
    using Verdict = Admission::Verdict;
    if (const auto known = keys_.find(application.key); known != keys_.end()) {
        const bool same = entries_.at(known->second).digest == application.digest;
        return same ? Admission{Verdict::joined, known->second} : Admission{Verdict::conflict};
    }
    const std::size_t bytes = live_overhead + application.key.size() + application.bytes;
    if (bytes_ + bytes > limit_) return {Verdict::full};

    const KeptId id{++last_id_};
    Entry& entry = entries_
                       .emplace(id, Entry{std::move(application.key), application.digest,
                                          application.keep_for})
                       .first->second;
    if (!entry.key.empty()) keys_.emplace(entry.key, id);
    charge(entry, bytes);
    return {Verdict::opened, id};
}

// It stays charged for its request, which may come back.
void KeptBook::set_running(KeptId id, bool running) {
    entries_.at(id).stage = running ? Stage::running : Stage::waiting;
}

bool KeptBook::finish(Time now, KeptId id, std::size_t outcome_bytes) {
    Entry& entry = entries_.at(id);
    if (entry.stage == Stage::waiting) {
        keys_.erase(entry.key);
        entry.key = {};
    }
    const std::size_t had = entry.bytes;
    end(now, id, entry);
    const std::size_t wanted = entry.bytes + outcome_bytes;
    const bool fits = wanted <= had || bytes_ + outcome_bytes <= limit_;
    if (fits) charge(entry, wanted);
    return fits;
}

void KeptBook::cancel(Time now, KeptId id) { end(now, id, entries_.at(id)); }

void KeptBook::end(Time now, KeptId id, Entry& entry) {
    charge(entry, ended_overhead + entry.key.size());
    if (std::exchange(entry.stage, Stage::ended) == Stage::ended) return;
    entry.expires_at = now + entry.keep_for;
    expiries_.emplace_hint(expiries_.end(), entry.expires_at, id);
}

void KeptBook::forget(KeptId id) {
    Entry& entry = entries_.at(id);
    charge(entry, 0);
    keys_.erase(entry.key);
    expiries_.erase({entry.expires_at, id});
    entries_.erase(id);
}

std::optional<KeptId> KeptBook::expire_one(Time now) {
    if (next_expiry() > now) return std::nullopt;
    const KeptId id = expiries_.begin()->second;
    forget(id);
    return id;
}

void KeptBook::charge(Entry& entry, std::size_t bytes) {
    bytes_ += bytes - std::exchange(entry.bytes, bytes);
}

}  // namespace procpool::lending
