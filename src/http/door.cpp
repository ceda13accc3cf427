#include "http/door.hpp"

#include <algorithm>

#include "http/problems.hpp"

namespace procpool::http {
namespace {

Failure no_room() { return {Code::full, "there are too many connections; try again"}; }

}  // namespace

Door::Door(lending::Context context, Backend& backend, Offer offer)
    : context_(context), backend_(backend), offer_(offer), graveyard_(context.loop) {}

Door::~Door() {
    // Newest first, so that none is handed the worker that an older one gives up.
    while (!busy_.empty()) busy_.back()->close();
    while (!idle_.empty()) idle_.back()->close();
}

void Door::add(Fd socket) {
    const auto place =
        idle_.insert(idle_.end(), std::make_unique<Connection>(*this, std::move(socket)));
    (*place)->place_ = place;
}

void Door::turn_away(Fd socket) {
    const Response response = problem(no_room());
    std::string bytes;
    write_head(bytes, response, {});
    io::write_some(socket.get(), bytes + response.body);
    io::discard_input(socket.get());
}

bool Door::make_room() {
    if (idle_.empty()) return false;
    idle_.front()->dismiss(no_room());
    return true;
}

void Door::bid_farewell() {
    const Failure stopped{Code::stopping, "the supervisor has stopped"};
    while (!idle_.empty()) idle_.back()->dismiss(stopped);
    while (!busy_.empty()) busy_.back()->dismiss(stopped);
}

bool Door::delivering() const {
    const auto delivers = [](const auto& connection) { return connection->delivering(); };
    return std::ranges::any_of(busy_, delivers);
}

bool Door::in_use(Time since) const {
    const auto may_ask = [since](const auto& connection) { return connection->may_ask(since); };
    return !busy_.empty() || std::ranges::any_of(idle_, may_ask);
}

void Door::list(Connection& connection, bool idle) {
    List& to = idle ? idle_ : busy_;
    to.splice(to.end(), list_of(connection), connection.place_);
    connection.listed_as_idle_ = idle;
}

void Door::remove(Connection& connection) {
    graveyard_.bury(std::move(*connection.place_));
    list_of(connection).erase(connection.place_);
}

}  // namespace procpool::http
