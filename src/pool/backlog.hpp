#pragma once

#include <deque>
#include <optional>
#include <set>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "pool/checkout.hpp"

namespace procpool::pool {

// The checkouts that may not join the queue yet. A client has only so many places there, so that a
// deep pipeline delays others by one round of the pool and no more. A paused client gets no more.
// Each priority is counted by itself, so that a client's urgent call passes its own others too.
class Backlog {
public:
    void set_limit(std::size_t places);

    // Keeps the caller, unless it may go to the queue now.
    bool defer(const Caller& caller);
    void joined_queue(const Caller& caller);
    void left_queue(const Caller& caller);

    void pause(ClientId client, bool paused);
    // Lets one through though its client is paused, if it is the client's oldest.
    void urge(ClientId client, Ticket ticket);
    void remove(ClientId client, Ticket ticket);

    // One that may go to the queue now.
    std::optional<Caller> take_due();
    // All of them, for a pool that refuses everyone.
    std::vector<Caller> take_all();
    // Only a limit that the caller named runs here.
    [[nodiscard]] Time next_deadline() const;
    Ticket take_first_to_expire();

private:
    enum class LineId : std::uint64_t {};
    struct Line {
        std::size_t places = 0;
        bool paused = false;
        Ticket urged{};
        std::optional<std::deque<Caller>> deferred{};  // Even an empty deque takes memory.

        [[nodiscard]] bool has_deferred() const { return deferred && !deferred->empty(); }
    };

    static LineId line_of(ClientId client, Priority priority);
    static LineId line_of(const Caller& caller);
    void remove(LineId id, Ticket ticket);
    void forget_deadline(const Caller& caller);
    template <class Visit> void for_lines_of(ClientId client, Visit visit);

    std::size_t limit_ = 1;
    std::size_t deferred_ = 0;
    std::unordered_map<LineId, Line> lines_;
    std::vector<LineId> changed_;  // Lines that may have one due, or be empty.
    std::set<std::tuple<Time, Ticket, LineId>> deadlines_;
};

}  // namespace procpool::pool
