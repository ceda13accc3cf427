#include "pool/homes.hpp"

namespace procpool::pool {

WorkerRecord* Homes::idle_worker_for(std::uint64_t key, Roster& roster) {
    const std::size_t share = share_of(key);
    WorkerRecord* owner = roster.find(owners_[share]);
    if (owner != nullptr && owner->staying()) return owner->stage == Stage::idle ? owner : nullptr;

    // The slot of the same number is preferred, so that a key finds its slot again after a crash.
    owner = nullptr;
    const auto rank = [&](const WorkerRecord& worker) {
        return std::pair(worker.slot != share, worker.slot < owners_.size());
    };
    for (WorkerRecord& worker : roster.in(Stage::idle)) {
        if (!has_share(worker) && (owner == nullptr || rank(worker) < rank(*owner))) {
            owner = &worker;
        }
    }
    if (owner == nullptr) return nullptr;
    owner->home = share;
    owners_[share] = owner->id;
    return owner;
}

// A jump hash: with one share more, only the keys that go to the new share move.
std::size_t Homes::share_of(std::uint64_t key) const {
    const auto shares = static_cast<double>(owners_.size());
    for (std::size_t share = 0;;) {
        key = key * 6364136223846793005U + 1442695040888963407U;
        const double fraction = static_cast<double>((key >> 11U) + 1) / 0x1p53;
        const double next = static_cast<double>(share + 1) / fraction;
        if (next >= shares) return share;
        share = static_cast<std::size_t>(next);
    }
}

bool Homes::has_share(const WorkerRecord& worker) const {
    return worker.home && *worker.home < owners_.size() && owners_[*worker.home] == worker.id;
}

}  // namespace procpool::pool
