#pragma once

#include <list>
#include <string>
#include <unordered_map>

#include "io/log.hpp"
#include "io/loop.hpp"
#include "pool/checkout.hpp"

namespace procpool::lending {

// Logs each call or connection that has run for --slow-call, while it still runs.
class SlowCalls : Pinned {
public:
    SlowCalls(io::Loop& loop, io::Log& log, std::string pool);

    void begin(pool::Ticket ticket, pid_t pid, Duration limit, std::string id = {});
    // The start of its request. Only the first is kept.
    void describe(pool::Ticket ticket, std::string_view request);
    void end(pool::Ticket ticket);

private:
    struct Running {
        pool::Ticket ticket;
        pid_t pid;
        Duration limit;
        Time due;
        std::string id;
        std::string request{};
    };

    void report();

    io::Log& log_;
    std::string pool_;
    io::Timer timer_;
    std::list<Running> running_;  // The first to be due is first.
    std::unordered_map<pool::Ticket, std::list<Running>::iterator> places_;
};

}  // namespace procpool::lending
