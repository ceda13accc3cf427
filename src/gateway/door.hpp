#pragma once

#include <functional>
#include <memory>
#include <unordered_map>

#include "gateway/gateway_connection.hpp"
#include "io/graveyard.hpp"

namespace procpool::gateway {

// The connections of all gateways. Each belongs to its address, not to a pool, so that a reload can
// move an address without failing any.
class Door final : Pinned, GatewayConnection::Router {
public:
    // `listens_on` says whether the supervisor still has a listener on an address.
    Door(lending::Context context, std::function<bool(const std::string&)> listens_on)
        : context_(context), listens_on_(std::move(listens_on)), graveyard_(context.loop) {}
    ~Door();

    void add(const std::string& address, Fd client);
    // For a client that there is no room for.
    void turn_away(const std::string& address, Fd client);
    // Just before the pools stop.
    void stop();

    [[nodiscard]] std::size_t count() const { return connections_.size(); }
    [[nodiscard]] std::shared_ptr<lending::RunningPool> pool_at(
        const std::string& address) const override;

private:
    [[nodiscard]] bool is_open(const std::string& address) const override {
        return listens_on_(address);
    }
    void remove(GatewayConnection& connection) override;

    lending::Context context_;
    std::function<bool(const std::string&)> listens_on_;
    io::Graveyard<GatewayConnection> graveyard_;
    std::unordered_map<const GatewayConnection*, std::unique_ptr<GatewayConnection>> connections_;
};

}  // namespace procpool::gateway
