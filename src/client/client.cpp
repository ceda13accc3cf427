#include "procpool/client.hpp"

#include <poll.h>

#include <algorithm>
#include <exception>
#include <utility>

#include "base/socket_path.hpp"
#include "client/interruption.hpp"

namespace procpool {
namespace {

using Words = std::vector<std::string_view>;

std::string spell(std::chrono::milliseconds limit) {
    if (limit == Options::forever) return "FOREVER";
    return std::to_string(std::max<std::int64_t>(0, limit.count()));
}

Connection open_connection(const std::string& socket) {
    Connection connection(socket);
    connection.explain_errors();
    return connection;
}

// Which of the options a command takes.
struct Takes {
    bool checkout = true;
    bool request = true;
};

void add_about(Words& words, const Options& options) {
    if (options.id) words.insert(words.end(), {"ID", *options.id});
    for (const auto& [name, value] : options.params)
        words.insert(words.end(), {"PARAM", name, value});
    for (const auto& [name, value] : options.offers)
        words.insert(words.end(), {"OFFER", name, value});
}

// Sends one command and waits for its reply, which may be an error.
Value round_trip(Connection& connection, Words words, const Options& options = {},
                 Takes takes = {}) {
    const std::string wait = options.wait ? spell(*options.wait) : "";
    const std::string timeout = options.timeout ? spell(*options.timeout) : "";
    if (takes.checkout) {
        if (options.no_wait) words.emplace_back("NOWAIT");
        if (options.wait) words.insert(words.end(), {"WAIT", wait});
        if (options.key) words.insert(words.end(), {"KEY", *options.key});
        if (options.priority != Priority::normal) {
            words.insert(words.end(),
                         {"PRIORITY", options.priority == Priority::high ? "high" : "low"});
        }
    }
    if (takes.request) {
        if (options.timeout) words.insert(words.end(), {"TIMEOUT", timeout});
        add_about(words, options);
    }
    if (takes.checkout && takes.request && options.once)
        words.insert(words.end(), {"ONCE", *options.once});
    client::DropUnlessDone guard(connection);  // The next command would get this one's reply.
    connection.queue(words);
    Value reply = connection.receive();
    guard.done();
    return reply;
}

Value unless_error(Value reply) {
    if (reply.type == Value::Type::error) throw Error::from(reply);
    return reply;
}

Value ask(Connection& connection, Words words, const Options& options = {}, Takes takes = {}) {
    return unless_error(round_trip(connection, std::move(words), options, takes));
}

std::string send_under(Connection& connection, std::string_view token, std::string_view request,
                       const Options& options) {
    return ask(connection, {"SEND", token, request}, options, {.checkout = false}).text;
}

}  // namespace

Lease::Lease(std::shared_ptr<Connection> connection, const Value& granted)
    : connection_(std::move(connection)),
      token_(granted.items.at(0).text),
      pid_(static_cast<int>(granted.items.at(1).integer)),
      exceptions_(std::uncaught_exceptions()) {
    if (granted.items.at(2).type == Value::Type::text) address_ = granted.items[2].text;
}

Lease::~Lease() { end_quietly(std::uncaught_exceptions() > exceptions_); }

void Lease::end_quietly(bool failed) noexcept {
    const client::Uncancellable no_unwinding;
    try {
        end(failed);
    } catch (const std::exception&) {
        // The connection is gone, and that ends the lease too.
    }
}

std::string Lease::send(std::string_view request, const Options& options) {
    if (!connection_) throw Error(Code::no_lease, "the lease has been checked in");
    return send_under(*connection_, token_, request, options);
}

bool Lease::checkin() { return end(false); }
bool Lease::fail() { return end(true); }

bool Lease::end(bool failed) {
    const auto connection = std::exchange(connection_, nullptr);
    if (!connection) return false;
    client::DropUnlessDone guard(*connection);  // Nothing else could end the lease any more.
    Words words{"CHECKIN", token_};
    if (failed) words.emplace_back("FAIL");
    Value reply = round_trip(*connection, std::move(words));
    guard.done();
    return unless_error(std::move(reply)).integer == 1;
}

std::string Client::default_socket() {
    auto path = default_socket_path();
    if (!path) throw Error(Code::no_supervisor, path.problem().message);
    return std::move(*path);
}

Client::Client(std::string socket)
    : socket_(std::move(socket)),
      connection_(std::make_shared<Connection>(open_connection(socket_))) {}

Connection& Client::connection() {
    pollfd state{.fd = connection_->descriptor(), .events = 0, .revents = 0};
    if (::poll(&state, 1, 0) > 0)
        connection_ = std::make_shared<Connection>(open_connection(socket_));
    return *connection_;
}

std::string Client::call(std::string_view pool, std::string_view request, const Options& options) {
    return ask(connection(), {"CALL", pool, request}, options).text;
}

void Client::stream(std::string_view pool, std::string_view request,
                    const std::function<void(std::string_view part)>& on_part,
                    const Options& options) {
    Connection own = open_connection(socket_);
    const std::string token = ask(own, {"STREAM", pool, request}, options).text;
    for (Value part; (part = ask(own, {"NEXT", token})).type != Value::Type::null;) {
        on_part(part.text);
    }
}

std::string Client::submit(std::string_view pool, std::string_view request,
                           const Options& options) {
    return ask(connection(), {"SUBMIT", pool, request}, options).text;
}

std::string Client::result(std::string_view token, std::chrono::milliseconds wait) {
    return ask(connection(), {"RESULT", token, "WAIT", spell(wait)}).text;
}

void Client::cancel(std::string_view token) { ask(connection(), {"CANCEL", token}); }

Lease Client::checkout(std::string_view pool, const Options& options) {
    const Value granted = ask(connection(), {"CHECKOUT", pool}, options, {.request = false});
    client::DropUnlessDone guard(*connection_);  // The worker would be held by nobody.
    Lease lease(connection_, granted);
    guard.done();
    return lease;
}

std::string Client::send(std::string_view token, std::string_view request, const Options& options) {
    return send_under(connection(), token, request, options);
}

std::vector<std::string> Client::pools() {
    Value reply = command({"POOLS"});
    std::vector<std::string> names;
    for (Value& item : reply.items) names.push_back(std::move(item.text));
    return names;
}

Value Client::status(std::string_view pool) { return command({"STATUS", pool}); }

Value Client::command(const std::vector<std::string_view>& words) {
    return ask(connection(), words);
}

}  // namespace procpool
