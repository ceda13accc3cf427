#pragma once

#include <memory>
#include <unordered_map>
#include <unordered_set>

#include "io/graveyard.hpp"
#include "lending/context.hpp"
#include "resp/backend.hpp"
#include "resp/client_connection.hpp"
#include "resp/streams.hpp"

namespace procpool::resp {

// All connections to the socket and the admin socket.
class Door : Pinned {
public:
    Door(lending::Context context, Backend& backend);
    ~Door();

    void add(Fd socket, bool admin);
    // For a client that there is no room for.
    static void turn_away(Fd socket);
    void when_none_left(io::Callback callback) { none_left_ = std::move(callback); }
    void bid_farewell();

    [[nodiscard]] std::size_t count() const { return connections_.size(); }
    [[nodiscard]] std::uint64_t lost_events() const { return lost_events_; }
    // Whether any is still taking replies that wait for it.
    [[nodiscard]] bool delivering() const;
    // Whether any is connected, other than to the admin socket.
    [[nodiscard]] bool has_callers() const;

    // For connections and their commands.
    [[nodiscard]] const lending::Context& context() const { return context_; }
    [[nodiscard]] Backend& backend() const { return backend_; }
    Streams& streams() { return streams_; }
    [[nodiscard]] ClientConnection* find(pool::ClientId id) const;
    // How many commands one connection needs in flight to keep the largest batches full.
    [[nodiscard]] std::size_t batched_depth() const;
    void subscribe(ClientConnection& connection);
    void remove(pool::ClientId id);

private:
    void publish(const io::Record& record);

    lending::Context context_;
    Backend& backend_;
    Streams streams_;
    io::Callback none_left_;
    std::unordered_map<pool::ClientId, std::unique_ptr<ClientConnection>> connections_;
    std::unordered_set<pool::ClientId> subscribers_;
    io::Graveyard<ClientConnection> graveyard_;
    std::uint64_t lost_events_ = 0;
};

}  // namespace procpool::resp
