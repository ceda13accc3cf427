#pragma once

#include <functional>
#include <optional>

#include "gateway/flow.hpp"
#include "io/edges.hpp"
#include "worker/worker.hpp"

namespace procpool::gateway {

// One end of a relay, on real descriptors: a socket, or a stdio worker's pair of pipes.
class FdEndpoint final : public Endpoint {
public:
    FdEndpoint(io::Edges& edges, std::function<void(io::Edge)> callback)
        : edges_(edges, std::move(callback)) {}

    // False if the kernel is out of room.
    bool open(worker::Streams streams);
    void close() { streams_ = {}; }
    // Shuts a socket down in both directions.
    void shut();
    // Whether a socket is open, and has nothing to read.
    [[nodiscard]] bool is_quiet() const;

    io::Transfer read(std::span<char> buffer) override;
    io::Transfer write(std::string_view bytes) override;
    void end_writing() override;
    [[nodiscard]] bool short_read_empties() const override { return kind_ == Kind::socket; }

private:
    enum class Kind { socket, pipes };

    io::Edges::Subscription edges_;
    worker::Streams streams_;
    Kind kind_ = Kind::socket;
    bool follows_writes_ = false;
};

}  // namespace procpool::gateway
