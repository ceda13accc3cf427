#pragma once

#include <array>
#include <functional>
#include <memory>

#include "lending/call_record.hpp"

namespace procpool::lending {

// Later calls have higher numbers.
enum class KeptId : std::int64_t {};

// Files hold these numbers.
enum class KeptStage { waiting = 0, running = 1, ended = 2 };

using Digest = std::array<std::uint64_t, 2>;
using SharedAnswer = std::shared_ptr<const worker::Answer>;

// What is known of a kept call at every stage. Its times are on the table's clock.
struct KeptEntry {
    KeptId id{};
    std::string pool{};
    std::string key{};    // With its pool's and its caller's names. Empty for none.
    Digest digest{};      // Of what a repeat of the key must match.
    std::string token{};  // Empty unless it was submitted.
    std::string call_id{};
    KeptStage stage = KeptStage::waiting;
    std::size_t bytes = 0;  // That it takes of the limit.
    Duration keep_for{};
    Time expires_at = forever;
};

// What it takes to run a call.
struct Order {
    std::string request{};
    CallOptions options{};
    std::string program{};  // The config::identity_of its pool.
    Time asked_at{};
};

// Holds entries, each with its order or its outcome. It has no rules. Any method may throw Fatal.
class KeptTable : Pinned {
public:
    virtual ~KeptTable() = default;

    // The changes between these two are made together, or not at all.
    virtual void begin() {}
    virtual void commit() {}
    virtual void roll_back() {}
    // Whether it can take more than it has promised to.
    virtual bool has_room() { return true; }

    virtual std::optional<KeptEntry> with_id(KeptId id) = 0;
    virtual std::optional<KeptEntry> with_key(const std::string& key) = 0;
    virtual std::optional<KeptEntry> with_token(const std::string& token) = 0;
    virtual std::optional<KeptEntry> first_to_expire() = 0;
    // In the order of their ids.
    virtual void for_each(const std::function<void(const KeptEntry&)>& visit) = 0;

    virtual void add(const KeptEntry& entry) = 0;
    // Only its key, token, stage, bytes and expiry can change.
    virtual void update(const KeptEntry& entry) = 0;
    virtual void erase(KeptId id) = 0;

    // Only a table that outlives its process has use for orders.
    virtual void put_order(KeptId /*id*/, const Order& /*order*/) {}
    virtual std::optional<Order> order(KeptId /*id*/) { return std::nullopt; }
    // It takes the place of the order, or of an earlier outcome.
    virtual void put_outcome(KeptId id, const SharedAnswer& outcome) = 0;
    virtual SharedAnswer outcome(KeptId id) = 0;
};

}  // namespace procpool::lending
