#pragma once

#include <cstddef>
#include <cstdint>

#include "base/time.hpp"
#include "pool/checkout.hpp"

namespace procpool::pool {

enum class Strategy { fifo, lifo };

// What a worker keeps from the rules it was started under, whatever a reload brings.
struct Traits {
    bool has_readiness_check = false;  // Without one, it is lent while it loads.
    bool resets = false;               // It is cleaned after each use.
    bool one_shot = false;             // It answers one request.
    bool server = false;               // It can serve more than one connection.
    bool accepts_by_itself = false;    // Under --listen. It always looks idle.
    bool indexed = false;              // It is told its index.
    bool replies_by_position = false;  // Nothing else tells whose a reply is.
    // A batch may hold the calls of several clients. A loop's text that has no newline would join
    // the next reply, and so go to another client.
    bool mixes_clients = true;
    Duration probe_every = forever;
    Duration max_age = forever;
    std::uint64_t max_uses = 0;    // 0 for no limit.
    std::uint64_t max_memory = 0;  // The same.
    std::size_t batch = 1;         // The most calls that it takes in one exchange.
    std::size_t concurrency = 1;   // The most borrowers that it has at once.

    [[nodiscard]] bool shared() const { return concurrency > 1; }
    // If replies go by position, one that is late or comes twice loses those of its whole batch.
    [[nodiscard]] bool may_batch(const Checkout& checkout) const {
        return checkout.use == Use::call &&
               !(replies_by_position && (checkout.timed || checkout.may_split));
    }
};

struct Rules {
    std::size_t size = 0;
    std::size_t max_overflow = 0;
    std::size_t max_waiting = 0;
    std::size_t spares = 0;
    Strategy strategy = Strategy::fifo;
    Duration wait_timeout = forever;
    Duration start_timeout = forever;
    Duration lease_timeout = forever;
    Duration overflow_linger{};
    Traits traits{};

    [[nodiscard]] std::size_t capacity() const { return size + max_overflow; }
};

}  // namespace procpool::pool
