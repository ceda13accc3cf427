#include "worker/speaking/socket_worker.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "io/socket.hpp"
#include "worker/launching/streams.hpp"

namespace procpool::worker {

SocketWorker::SocketWorker(Host& host, Observer& observer, Identity identity)
    : Worker(host, observer, std::move(identity)),
      retry_(host.loop, [this] { confirm_ready(); }),
      probe_(host.loop, settings(), [this](const Outcome& outcome) { on_verdict(outcome); }) {}

SocketWorker::~SocketWorker() { host_.ports.erase(port_); }

Outcome SocketWorker::prepare(Launch& launch) {
    auto input = make_server_input(settings(), launch);
    if (!input) return input.problem();
    input_ = std::move(*input);

    if (settings().worker_socket == config::WorkerSocket::port) return choose_port(launch);
    if (settings().listen) {
        const auto shared = host_.listeners.find(settings().listen.text());
        if (shared == host_.listeners.end()) {
            return Problem{"the listener of --listen has been closed"};
        }
        launch.address = settings().listen;
        return pass_listener(launch, shared->second);
    }
    const auto address = private_address(launch);
    if (!address) return address.problem();
    launch.address = *address;
    if (settings().binds()) return {};
    auto listener = io::listen_on(launch.address, {});
    if (!listener) return listener.problem();
    listener_ = std::move(*listener);
    return pass_listener(launch, listener_.get());
}

// The kernel picks a free port, but another process may take it before the worker does.
Outcome SocketWorker::choose_port(Launch& launch) {
    for (int tries = 0; tries < 100; ++tries) {
        const auto listener = io::listen_on(*Address::from_port("0"), {});
        if (!listener) return listener.problem();
        launch.address = *Address::of_socket(listener->get());
        if (!host_.ports.insert(launch.address.port()).second) continue;
        port_ = launch.address.port();
        return {};
    }
    return Problem{"cannot find a free port"};
}

// The listener stays blocking: php-cgi exits at once if it is not.
Outcome SocketWorker::pass_listener(Launch& launch, int listener) {
    Fd copy(::fcntl(listener, F_DUPFD_CLOEXEC, 0));
    if (!copy) return system_problem("cannot pass the listener");
    launch.set_listener(std::move(copy));
    return {};
}

void SocketWorker::confirm_ready() {
    // An inherited listener takes connections with nobody accepting, so there is nothing to test.
    if (dying()) return;
    if (!settings().binds() || !setback_.empty()) return on_listening();
    if (!io::accepts(address())) return try_again();
    if (port_.empty()) return on_listening();
    const uid_t user = settings().user ? settings().user->uid : ::geteuid();
    port_scan_ = host_.scans.run(
        [port = port_, leader = pid(), user] { return find_port_owner(port, leader, user); },
        [this](PortOwner owner) { judge_port(owner); });
}

void SocketWorker::judge_port(PortOwner owner) {
    if (owner == PortOwner::worker) return on_listening();
    if (owner == PortOwner::stranger) {
        return report({.reason = Reason::start_failed,
                       .detail = fmt::format("lost port {} to another process", port_),
                       .never_served = true});
    }
    try_again();
}

void SocketWorker::on_listening() {
    if (!settings().has_probe()) return become_ready();
    if (setback_.empty()) setback_ = "has not answered";
    probe_.begin(address(), forever);
}

void SocketWorker::on_verdict(const Outcome& outcome) {
    if (dying()) return;
    if (!warming_up()) {
        return outcome ? observer_.on_tended()
                       : report({Reason::probe_failed, outcome.problem().message});
    }
    if (outcome) return become_ready();
    // Many servers listen first, and refuse requests until they have loaded.
    setback_ = outcome.problem().message;
    try_again();
}

void SocketWorker::try_again() {
    retry_.set_after(std::clamp<Duration>((io::now() - started_at()) / 10, 2ms, 100ms));
}

void SocketWorker::take_last_signs() {
    if (!retry_.pending()) return;
    retry_.cancel();
    confirm_ready();
}

Duration SocketWorker::hang_up(bool /*healthy*/) {
    retry_.cancel();
    port_scan_ = {};
    probe_.cancel();
    input_.close();
    return {};
}

void SocketWorker::conclude(const Exit& /*exit*/, Fault& fault) {
    fault.connection_unaccepted =
        listener_ && (io::poll_now(listener_.get(), POLLIN) & POLLIN) != 0;
    fault.never_served = !has_replied() && (fault.connection_unaccepted || !connected_);
    listener_.close();
}

// Cleaners of the temp directory remove sockets too.
bool SocketWorker::reachable() const {
    return !port_.empty() || settings().listen || ::access(address().text().c_str(), F_OK) == 0 ||
           errno != ENOENT;
}

std::optional<Streams> SocketWorker::connect() {
    crowded_ = false;
    if (dying() || was_just_killed()) return std::nullopt;
    Fd socket = io::connect_to(address());
    // A Unix socket whose backlog is full says so, where TCP would try again by itself.
    crowded_ = !socket && errno == EAGAIN;
    const bool refused =
        !socket || (!port_.empty() && (io::poll_now(socket.get(), 0) & POLLERR) != 0);
    if (refused) return std::nullopt;
    connected_ = true;
    return Streams{Fd(), std::move(socket)};
}

}  // namespace procpool::worker
