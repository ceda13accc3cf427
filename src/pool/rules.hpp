#pragma once

#include <cstddef>
#include <cstdint>

#include "base/time.hpp"

namespace procpool::pool {

enum class Strategy { fifo, lifo };

// What a worker keeps from the rules it was started under, whatever a reload brings.
struct Traits {
    bool announces = false;  // It shows when it is ready. Otherwise it is lent while it loads.
    bool resets = false;     // It is cleaned after each use.
    Duration probe_every = forever;
    Duration max_age = forever;
    std::uint64_t max_uses = 0;  // 0 for no limit.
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

// What a caller wants a worker for.
enum class Use { call, lease, connection };

// How long a caller will queue.
struct Patience {
    enum class Kind {
        usual,  // The pool's wait_timeout, or longer for a start that is under way.
        none,   // Only for a start.
        named,  // Exactly `limit`.
    };
    Kind kind = Kind::usual;
    Duration limit{};
};

struct Checkout {
    Use use = Use::call;
    Patience patience{};
    bool again = false;  // Its first worker died before it began, so it goes to the front.
};

}  // namespace procpool::pool
