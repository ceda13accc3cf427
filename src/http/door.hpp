#pragma once

#include <list>
#include <memory>

#include "http/backend.hpp"
#include "http/connection.hpp"
#include "io/graveyard.hpp"
#include "lending/context.hpp"

namespace procpool::http {

// All connections to one HTTP listener.
class Door : Pinned {
public:
    Door(lending::Context context, Backend& backend, Offer offer);
    ~Door();

    void add(Fd socket);
    // For a client that there is no room for.
    static void turn_away(Fd socket);
    // Closes the connection that has gone longest without a request. False if each is in a call.
    bool make_room();
    void bid_farewell();

    [[nodiscard]] std::size_t count() const { return idle_.size() + busy_.size(); }
    // Whether any is still taking the response to a call.
    [[nodiscard]] bool delivering() const;
    // Whether any is in a call, or has stirred since then and may be about to make one.
    [[nodiscard]] bool in_use(Time since) const;
    [[nodiscard]] bool called_since(Time time) const { return last_call_ && *last_call_ >= time; }

    // For connections.
    [[nodiscard]] const lending::Context& context() const { return context_; }
    [[nodiscard]] Backend& backend() const { return backend_; }
    [[nodiscard]] const config::HttpSettings& settings() const { return backend_.settings().http; }
    [[nodiscard]] Offer offer() const { return offer_; }
    void note_call() { last_call_ = context_.loop.turn_began(); }
    // Puts it last among the idle or the busy. Only a call, which may need a token, makes it busy.
    void list(Connection& connection, bool idle);
    void remove(Connection& connection);

private:
    using List = std::list<std::unique_ptr<Connection>>;

    List& list_of(const Connection& connection) {
        return connection.listed_as_idle_ ? idle_ : busy_;
    }

    lending::Context context_;
    Backend& backend_;
    Offer offer_;
    List idle_;  // Longest idle first.
    List busy_;
    io::Graveyard<Connection> graveyard_;
    std::optional<Time> last_call_;
};

}  // namespace procpool::http
