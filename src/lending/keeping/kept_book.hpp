#pragma once

#include <map>

#include "lending/keeping/kept_table.hpp"

namespace procpool::lending {

std::size_t size_of(const worker::Answer& outcome);
// What is kept in place of an outcome for which `what` left no room.
SharedAnswer without_room(const worker::Answer& outcome, std::string_view what);
Failure cancellation();

// The life of kept calls: which key is whose, what each may hold, what a restart makes of it, and
// when it is forgotten. It has no clock, and all that it must remember is in its table.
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

    struct Totals {
        std::size_t bytes = 0;
        std::map<std::string, std::size_t> calls{};  // By pool.
        Time next_expiry = forever;                  // None is earlier.
    };
    struct Finding {
        enum class Verdict { opened, found, unknown, conflict, full, disk_full };
        Verdict verdict = Verdict::unknown;
        KeptId id{};
        std::string token{};
        std::string call_id{};
        SharedAnswer outcome{};  // Of one that has ended.
    };
    struct Waiting {
        KeptEntry entry;
        Order order;
    };
    struct Recovery {
        std::vector<Waiting> waiting{};  // In their order.
        std::size_t crashed = 0;
        std::size_t not_run = 0;
    };
    // Why a call that waited cannot be run after a restart, if it cannot.
    using Objection = std::function<std::optional<Failure>(const Waiting&)>;

    explicit KeptBook(KeptTable& table) : table_(table) {}

    // Takes up what an earlier book left in the table.
    Recovery recover(Time now, const Objection& objection);
    // A lower limit drops nothing: it only keeps new calls out.
    void set_limit(std::size_t bytes) { limit_ = bytes; }
    // If the table fails, none of these changes is made.
    Outcome together(const std::function<void()>& changes);

    // Opens a call, unless its key has one. The entry's `bytes` are those of its request. A call
    // that has no token yet takes this entry's. One without an order cannot survive a restart.
    Finding admit(Time now, KeptEntry entry, const Order* order);
    Finding find(Time now, const std::string& token);
    // A worker is about to get its request, or turned out never to have read it.
    void set_running(KeptId id, bool running);
    // If the call was not running, its key is free again.
    void finish(Time now, KeptId id, const SharedAnswer& outcome);
    // Its request or outcome is dropped. Its key stays taken.
    Finding cancel(Time now, const std::string& token);
    // For one that has not run, and whose token nobody has been given.
    void forget(KeptId id);
    void expire(Time now, std::size_t most);

    [[nodiscard]] const Totals& totals() const { return totals_; }
    // Of all the outcomes that it has handed out.
    [[nodiscard]] std::size_t bytes_read() const { return bytes_read_; }

private:
    std::optional<KeptEntry> unexpired(Time now, const std::string& token);
    Finding found(KeptEntry entry, bool with_outcome);
    void end(Time now, KeptEntry& entry, const SharedAnswer& outcome, std::size_t outcome_bytes);
    void erase(const KeptEntry& entry);

    KeptTable& table_;
    Totals totals_;
    std::int64_t last_id_ = 0;
    std::size_t limit_ = 0;
    std::size_t bytes_read_ = 0;
};

}  // namespace procpool::lending
