#pragma once

#include <memory>
#include <unordered_map>
#include <unordered_set>

#include "io/graveyard.hpp"
#include "server/connection.hpp"
#include "server/leases.hpp"
#include "server/pools.hpp"

namespace procpool::server {

// All connections to the socket and the admin socket, and the memory that they share.
class Clients : Pinned {
public:
    using Run = std::function<void(Connection&, const ReplyTo&, protocol::Words&)>;

    Clients(io::Loop& loop, io::Edges& edges, io::Log& log, Pools& pools, Run run);
    ~Clients();

    void add(Fd socket, bool admin);
    void set_budget(std::size_t bytes) { budget_ = bytes; }
    void subscribe(Connection& connection);
    void when_none_left(io::Callback callback) { none_left_ = std::move(callback); }

    [[nodiscard]] Connection* find(ConnectionId id) const;
    [[nodiscard]] std::size_t count() const { return connections_.size(); }
    [[nodiscard]] std::size_t buffered() const { return buffered_; }
    [[nodiscard]] std::uint64_t lost_events() const { return lost_events_; }
    // Whether any is still taking replies that wait for it.
    [[nodiscard]] bool delivering() const;
    // Whether any is connected, other than to the admin socket.
    [[nodiscard]] bool has_callers() const;
    void bid_farewell();
    Leases& leases() { return leases_; }

    // For Connection.
    io::Loop& loop() { return loop_; }
    io::Edges& edges() { return edges_; }
    [[nodiscard]] std::size_t max_request() const { return pools_.max_request(); }
    [[nodiscard]] bool calls_are_waiting() const { return pools_.has_waiters(); }
    // Past this many bytes, a connection is made to wait.
    [[nodiscard]] std::size_t share() const { return budget_ / 8; }
    void run(Connection& from, const ReplyTo& to, protocol::Words& words) { run_(from, to, words); }
    void account(std::size_t before, std::size_t after) { buffered_ += after - before; }
    void enforce_budget();
    void remove(const Connection& connection);
    void left(ConnectionId id);

private:
    void publish(const io::Record& record);
    [[nodiscard]] Connection& next_to_give_way() const;

    io::Loop& loop_;
    io::Edges& edges_;
    io::Log& log_;
    Pools& pools_;
    Run run_;
    io::Callback none_left_;
    std::unordered_map<ConnectionId, std::unique_ptr<Connection>> connections_;
    std::unordered_set<ConnectionId> subscribers_;
    io::Graveyard<Connection> graveyard_;
    Leases leases_;
    std::uint64_t last_id_ = 0;
    std::size_t budget_ = 0;
    std::size_t buffered_ = 0;
    std::uint64_t lost_events_ = 0;
    io::Throttle warnings_;
};

}  // namespace procpool::server
