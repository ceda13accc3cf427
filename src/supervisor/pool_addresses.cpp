#include "supervisor/pool_addresses.hpp"

#include <algorithm>

namespace procpool::supervisor {

Outcome PoolAddresses::open(const config::PoolSettings& pool) {
    const Address& address = pool.address();
    if (!address) return {};
    const std::string& text = address.text();
    const Kind kind = pool.listen ? Kind::shared : Kind::gateway;
    if (open_.contains(text) && open_.at(text) != kind) {
        return Problem{"moving " + text + " between --gateway and --listen needs a restart"};
    }
    Listeners::Accepted accepted;
    if (kind == Kind::gateway) {
        accepted = [this, text](Fd client) { accepted_(text, std::move(client)); };
    }
    if (const auto opened = listeners_.open(address, std::move(accepted)); !opened) {
        return opened.problem().within(pool.listen ? "--listen" : "--gateway");
    }
    open_.emplace(text, kind);
    io::Listener& listener = listeners_.at(text);
    listener.restore_file();
    if (kind == Kind::shared) host_.listeners[text] = listener.fd();
    return {};
}

void PoolAddresses::close_unused(const lending::Pools& pools) {
    std::erase_if(open_, [&](const auto& entry) {
        const auto has_it = [&](const auto& pool) {
            return pool->settings().address().text() == entry.first;
        };
        if (std::ranges::any_of(pools.list(), has_it)) return false;
        host_.listeners.erase(entry.first);
        listeners_.close(entry.first);
        return true;
    });
}

void PoolAddresses::leave_to_next_supervisor() {
    for (const auto& [address, kind] : open_) listeners_.at(address).leave_to_next_supervisor();
}

}  // namespace procpool::supervisor
