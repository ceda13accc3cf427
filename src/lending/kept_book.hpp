#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>

#include "base/time.hpp"

namespace procpool::lending {

// Never used twice.
enum class KeptId : std::uint64_t {};

// The life of kept calls: which key is whose, what each may hold, and when it is forgotten. It has
// no clock and holds no request or reply, only their sizes.
//
//     waiting <-> running -> ended -> (expired)
//
// A call can be cancelled at any stage, and can end while it waits. It expires only once it has
// ended, so no key is forgotten early.
class KeptBook {
public:
    // What keeping track of a call takes, while it has a place in a pool and afterwards. The second
    // has room for the words that stand in for an outcome that did not fit.
    static constexpr std::size_t live_overhead = 2048;
    static constexpr std::size_t ended_overhead = 768;

    enum class Stage { waiting, running, ended };
    using Digest = std::array<std::uint64_t, 2>;

    struct Application {
        std::string key{};  // With its pool's name. Empty for none.
        Digest digest{};    // Of the request and its parameters.
        std::size_t bytes = 0;
        Duration keep_for{};
    };
    struct Admission {
        enum class Verdict { opened, joined, conflict, full };
        Verdict verdict;
        KeptId id{};
    };

    // A lower limit drops nothing: it only keeps new calls out.
    void set_limit(std::size_t bytes) { limit_ = bytes; }

    Admission admit(Application application);
    // A worker has its request, or turned out never to have read it.
    void set_running(KeptId id, bool running);
    // False if the outcome does not fit. If the call was not running, its key is free again.
    bool finish(Time now, KeptId id, std::size_t outcome_bytes);
    // Its request or outcome is dropped. Its key stays taken.
    void cancel(Time now, KeptId id);
    // For one that has ended, and that nobody can name.
    void forget(KeptId id);

    [[nodiscard]] Time next_expiry() const {
        return expiries_.empty() ? forever : expiries_.begin()->first;
    }
    // Forgets one call whose time has passed, if there is one.
    std::optional<KeptId> expire_one(Time now);

    [[nodiscard]] Stage stage(KeptId id) const { return entries_.at(id).stage; }
    [[nodiscard]] bool has_key(KeptId id) const { return !entries_.at(id).key.empty(); }
    [[nodiscard]] std::size_t bytes() const { return bytes_; }
    [[nodiscard]] std::size_t size() const { return entries_.size(); }

private:
    struct Entry {
        std::string key;
        Digest digest;
        Duration keep_for;
        Stage stage = Stage::waiting;
        std::size_t bytes = 0;
        Time expires_at = forever;
    };

    void charge(Entry& entry, std::size_t bytes);
    void end(Time now, KeptId id, Entry& entry);

    std::unordered_map<KeptId, Entry> entries_;
    std::unordered_map<std::string_view, KeptId> keys_;  // Each is a view of its entry's.
    std::set<std::pair<Time, KeptId>> expiries_;
    std::uint64_t last_id_ = 0;
    std::size_t limit_ = 0;
    std::size_t bytes_ = 0;
};

}  // namespace procpool::lending
