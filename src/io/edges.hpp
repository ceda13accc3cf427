#pragma once

#include <cstdint>
#include <unordered_map>

#include "io/watch.hpp"

namespace procpool::io {

struct Edge {
    bool readable = false;
    bool writable = false;
    bool input_ended = false;  // The end follows whatever is there to read.
    bool hung_up = false;      // The peer is gone, not just done with sending.
};

// A private edge-triggered poller under one libuv handle. It gives two things that libuv does not:
// a hang-up is seen while nothing is being read, and a descriptor costs one system call in all.
class Edges : Pinned {
public:
    explicit Edges(Loop& loop);

    // Reports changes on descriptors until it is destroyed. They must be closed by then.
    class Subscription : Pinned {
    public:
        Subscription(Edges& edges, std::function<void(Edge)> callback)
            : edges_(edges), callback_(std::move(callback)) {}
        ~Subscription() { edges_.subscriptions_.erase(id_); }

        // Each reports the present state too, and is false if the kernel is out of room.
        bool follow_hang_up(int fd);
        bool follow_input(int fd);
        // Widens either. Asked for only once a write has blocked, since each read by the peer
        // would otherwise wake the loop.
        bool follow_output_too(int fd);
        [[nodiscard]] bool following() const { return id_ != 0; }

    private:
        friend class Edges;
        bool control(int operation, int fd, std::uint32_t events);

        Edges& edges_;
        std::function<void(Edge)> callback_;
        std::uint64_t id_ = 0;
    };

private:
    void dispatch();

    Watch poller_;
    // By id, so that an event for one that has just gone finds nothing.
    std::unordered_map<std::uint64_t, Subscription*> subscriptions_;
    std::uint64_t last_id_ = 0;
};

}  // namespace procpool::io
