#pragma once

#include <deque>
#include <memory>
#include <set>
#include <unordered_map>

#include "io/graveyard.hpp"
#include "server/borrower.hpp"
#include "server/reply_to.hpp"

namespace procpool::server {

// The workers that clients hold, by token.
class Leases : Pinned {
public:
    static constexpr std::size_t most_queued = 4096;  // Commands, on one lease.
    static constexpr std::size_t most_queued_bytes = 64 * mebibyte;
    static constexpr std::size_t most_remembered = 4096;  // Leases that lost their worker.

    explicit Leases(io::Loop& loop);
    ~Leases();

    // Takes over the borrower's worker. Returns the token.
    std::string open(std::shared_ptr<RunningPool> pool, Borrower& from, ConnectionId owner);
    void send(const ReplyTo& to, const std::string& token, std::string request,
              std::optional<Duration> timeout);
    void checkin(const ReplyTo& to, const std::string& token, bool failed);
    void owner_left(ConnectionId owner);

private:
    class Lease;
    void close(const Lease& lease);
    void remember(const std::string& token, const Error& error);

    std::unordered_map<std::string, std::unique_ptr<Lease>> leases_;
    std::set<std::pair<ConnectionId, std::string>> owners_;
    io::Graveyard<Lease> graveyard_;
    // What to tell the next SEND, and the order in which to forget it.
    std::unordered_map<std::string, Error> losses_;
    std::deque<std::string> loss_order_;
};

}  // namespace procpool::server
