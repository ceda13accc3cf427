#include "resp/door.hpp"

#include <algorithm>

#include "io/transfer.hpp"

namespace procpool::resp {

void ReplyTo::deliver(std::string bytes, bool more_coming) const {
    if (ClientConnection* found = door->find(client)) {
        found->answer(place, std::move(bytes), more_coming);
    }
}

void ReplyTo::fail(const Failure& failure) const {
    if (ClientConnection* found = door->find(client)) found->fail(place, failure);
}

Door::Door(lending::Context context, Backend& backend)
    : context_(context), backend_(backend), streams_(context), graveyard_(context.loop) {
    context_.log.follow([this](const io::Record& record) { publish(record); });
}

Door::~Door() {
    context_.log.follow({});
    none_left_ = {};
    while (!connections_.empty()) connections_.begin()->second->close();
}

void Door::add(Fd socket, bool admin) {
    const pool::ClientId id = context_.pools.new_client();
    connections_.emplace(id,
                         std::make_unique<ClientConnection>(*this, id, std::move(socket), admin));
}

void Door::turn_away(Fd socket) {
    std::string refusal;
    protocol::Writer(refusal).error(
        one_line({Code::full, "too many clients; close some, or raise the limit on open files"}));
    io::write_some(socket.get(), refusal);
}

void Door::remove(pool::ClientId id) {
    subscribers_.erase(id);
    graveyard_.bury(std::move(connections_.extract(id).mapped()));
    context_.leases.owner_left(id);
    streams_.owner_left(id);
    if (connections_.empty() && none_left_) none_left_();
}

ClientConnection* Door::find(pool::ClientId id) const {
    const auto found = connections_.find(id);
    return found == connections_.end() ? nullptr : found->second.get();
}

std::size_t Door::batched_depth() const {
    std::size_t depth = 0;
    for (const auto& pool : context_.pools.list()) {
        const pool::Rules& rules = pool->state().rules();
        // One batch with each worker, and one ready for it.
        const std::size_t each =
            rules.traits.batch * (rules.traits.server ? 1 : rules.traits.concurrency);
        if (each > 1) depth = std::max(depth, 2 * rules.capacity() * each);
    }
    return depth;
}

bool Door::delivering() const {
    return std::ranges::any_of(connections_,
                               [](const auto& entry) { return entry.second->delivering(); });
}

bool Door::has_callers() const {
    return std::ranges::any_of(connections_,
                               [](const auto& entry) { return !entry.second->mode().admin; });
}

void Door::bid_farewell() {
    for (const auto& entry : connections_) entry.second->bid_farewell();
}

void Door::subscribe(ClientConnection& connection) {
    connection.follow_events();
    subscribers_.insert(connection.id());
}

void Door::publish(const io::Record& record) {
    if (subscribers_.empty()) return;
    const io::Fields fields = io::fields_of(record);
    for (const pool::ClientId id : subscribers_) {
        if (!find(id)->send_event(fields, record.ending != nullptr)) ++lost_events_;
    }
}

}  // namespace procpool::resp
