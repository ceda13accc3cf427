#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "procpool/connection.hpp"
#include "procpool/error.hpp"
#include "procpool/value.hpp"

namespace procpool {

enum class Priority { high, normal, low };

struct Options {
    static constexpr std::chrono::milliseconds forever = std::chrono::milliseconds::max();

    // How long to queue for a worker. Unset: the pool's --wait-timeout.
    std::optional<std::chrono::milliseconds> wait{};
    // Fail with Code::full rather than queue behind others.
    bool no_wait = false;
    // How long the worker may take to reply. Unset: the pool's --call-timeout.
    std::optional<std::chrono::milliseconds> timeout{};
    // Checkouts with the same key go to the same worker, when it is idle.
    std::optional<std::string> key{};
    Priority priority = Priority::normal;
    // The call's name in the log. Unset: the supervisor makes one.
    std::optional<std::string> id{};
    // For the worker, in UTF-8. One that takes no parameters refuses them with Code::bad_request.
    std::map<std::string, std::string> params{};
    // The same, but such a worker ignores them, and one of `params` wins over its namesake.
    std::map<std::string, std::string> offers{};
    // With --keep-results: however often a call is sent with this key, it runs once.
    std::optional<std::string> once{};
};

// One worker, held until this goes out of scope. If an exception is then unwinding, the worker is
// replaced, since it may have been left halfway through something.
class Lease {
public:
    Lease(Lease&& other) noexcept = default;
    Lease& operator=(Lease&& other) = delete;
    ~Lease();

    // One exchange with a stdio worker. The options for the queue do not count.
    std::string send(std::string_view request, const Options& options = {});

    // End the lease now. False if it had already ended.
    bool checkin();
    bool fail();

    [[nodiscard]] const std::string& token() const { return token_; }
    [[nodiscard]] int pid() const { return pid_; }
    // A socket worker's path or `host:port`.
    [[nodiscard]] const std::optional<std::string>& address() const { return address_; }

private:
    friend class Client;
    Lease(std::shared_ptr<Connection> connection, const Value& granted);
    bool end(bool failed);
    void end_quietly(bool failed) noexcept;

    std::shared_ptr<Connection> connection_;
    std::string token_;
    int pid_;
    std::optional<std::string> address_;
    int exceptions_;
};

// A blocking client. Everything throws Error on failure, and nothing is retried. A client and its
// leases belong to one thread at a time. If anything else interrupts a command, such as
// std::bad_alloc or the thread's cancellation, the connection is dropped, and its leases with it.
class Client {
public:
    // The socket that `procpool serve` uses when it is given none.
    static std::string default_socket();

    explicit Client(std::string socket = default_socket());
    Client(Client&& other) noexcept = default;
    Client& operator=(Client&& other) noexcept = default;
    ~Client() = default;

    std::string call(std::string_view pool, std::string_view request, const Options& options = {});
    // A call whose reply is given to `on_part` piece by piece, as the worker makes it. If that
    // throws, the call is given up. It has a connection of its own, so `on_part` may use this
    // client.
    void stream(std::string_view pool, std::string_view request,
                const std::function<void(std::string_view part)>& on_part,
                const Options& options = {});
    // With --keep-results: starts a call that outlives this client, and returns its token.
    std::string submit(std::string_view pool, std::string_view request,
                       const Options& options = {});
    // What that call returned or threw; or Code::pending, if it has not ended within `wait`.
    std::string result(std::string_view token, std::chrono::milliseconds wait = {});
    void cancel(std::string_view token);
    [[nodiscard]] Lease checkout(std::string_view pool, const Options& options = {});

    // Runs `work(lease)` and returns what it does.
    template <class Work>
    auto transaction(std::string_view pool, Work&& work, const Options& options = {}) {
        Lease lease = checkout(pool, options);
        try {
            return std::invoke(std::forward<Work>(work), lease);
        } catch (...) {
            lease.end_quietly(true);  // Its destructor cannot tell that a thread was cancelled.
            throw;
        }
    }

    // An exchange under a lease that another connection or process took.
    std::string send(std::string_view token, std::string_view request, const Options& options = {});

    std::vector<std::string> pools();
    Value status(std::string_view pool);
    // Any command of procpool-protocol(7).
    Value command(const std::vector<std::string_view>& words);

private:
    // Connects again if the supervisor has hung up since the last command.
    Connection& connection();

    std::string socket_;
    std::shared_ptr<Connection> connection_;
};

}  // namespace procpool
