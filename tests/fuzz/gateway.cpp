// The input is a client's bytes, then a form feed, then a worker's.
#include "gateway/relay.hpp"
#include "http.hpp"
#include "reads.hpp"

namespace procpool::fuzz {
namespace {

using gateway::Exchange;
using gateway::Relay;

// Where each request and response ends, up to the first exchange that has no end.
std::vector<std::size_t> find_ends(std::string_view up, std::string_view down, unsigned longest) {
    std::vector<std::size_t> ends;
    for (Exchange exchange; !up.empty(); exchange.begin_next()) {
        for (const std::string_view read : cut(up, longest)) {
            if (!exchange.awaits_response()) up.remove_prefix(exchange.follow_request(read));
        }
        for (const std::string_view read : cut(down, longest)) {
            if (!exchange.answered()) down.remove_prefix(exchange.follow_response(read));
        }
        if (!exchange.over()) break;
        ends.insert(ends.end(), {up.size(), down.size()});
    }
    return ends;
}

// It gives its bytes in small reads, and takes only part of most writes.
struct Peer final : gateway::Endpoint {
    Peer(std::string_view bytes, unsigned longest)
        : unread(bytes), random(longest), most(longest) {}

    io::Transfer read(std::span<char> buffer) override {
        const std::size_t count =
            unread.copy(buffer.data(), std::min<std::size_t>(buffer.size(), 1 + random() % most));
        unread.remove_prefix(count);
        return {count};
    }
    io::Transfer write(std::string_view bytes) override {
        const std::string_view taken = bytes.substr(0, random() % (most + 1));
        received += taken;
        return {taken.size()};
    }
    void end_writing() override {}
    [[nodiscard]] bool short_read_empties() const override { return true; }

    std::string_view unread;
    std::minstd_rand random;
    unsigned most;
    std::string received{};
};

struct Wire final : Relay::Surroundings {
    Wire(std::string_view up, std::string_view down, unsigned longest)
        : client_end(up, longest), worker_end(down, longest + 1) {}

    gateway::Endpoint& client() override { return client_end; }
    gateway::Endpoint& worker() override { return worker_end; }
    [[nodiscard]] Time now() const override { return {}; }
    void set_timer(Time /*due*/) override {}
    void pump_soon() override {}
    bool worker_listens() override { return true; }
    void shut_worker() override {}
    void note_reply() override {}
    void checkin() override {}
    void give_up(Reason /*reason*/) override {}
    void ask_for_worker() override { asks = true; }
    void rest(bool /*reusable*/) override {}
    void retry() override {}
    void close() override {}

    Peer client_end;
    Peer worker_end;
    bool asks = false;
};

// Only a request whose predecessor has no whole response may be held back.
bool relays_exactly(std::string_view up, std::string_view down, unsigned longest) {
    config::PoolSettings settings;
    settings.worker_socket = config::WorkerSocket::path;
    Wire wire(up, down, longest);
    Relay relay(wire);
    relay.await_request(1s);
    for (std::size_t turn = 0; turn < 4 * (up.size() + down.size()) + 64; ++turn) {
        relay.on_client({.readable = true, .writable = true});
        if (std::exchange(wire.asks, false)) relay.on_grant(settings, Relay::Link::reused);
        relay.on_worker({.readable = true, .writable = true});
    }
    const std::string& to_worker = wire.worker_end.received;
    const std::string_view taken = down.substr(0, down.size() - wire.worker_end.unread.size());
    const bool held_back = relay.exchange()->awaits_response() && !relay.exchange()->answered();
    return wire.client_end.received == taken && up.starts_with(to_worker) &&
           (to_worker == up || held_back);
}

}  // namespace

bool gateway_exchanges(std::string_view bytes) {
    const unsigned longest = take_byte(bytes) + 2;
    const std::string_view up = bytes.substr(0, bytes.find('\f'));
    const std::string_view down = bytes.substr(std::min(bytes.size(), up.size() + 1));
    const auto ends = find_ends(up, down, 1U << 30U);
    return find_ends(up, down, 1) == ends && find_ends(up, down, longest) == ends &&
           relays_exactly(up, down, longest);
}

}  // namespace procpool::fuzz
