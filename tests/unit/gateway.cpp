#include <doctest/doctest.h>

#include "gateway/relay.hpp"

namespace procpool::gateway {
namespace {

using config::WorkerSocket;

struct FakeEnd final : Endpoint {
    io::Transfer read(std::span<char> buffer) override {
        const std::size_t count = incoming.copy(buffer.data(), buffer.size());
        incoming.erase(0, count);
        return count > 0 ? io::Transfer{count} : after_incoming;
    }
    io::Transfer write(std::string_view bytes) override {
        const std::size_t count = std::min(room, bytes.size());
        room -= count;
        received += bytes.substr(0, count);
        return {count};
    }
    void end_writing() override { received += "<end>"; }
    [[nodiscard]] bool short_read_empties() const override { return true; }

    std::string incoming;
    io::Transfer after_incoming{};
    std::string received;
    std::size_t room = 100 * mebibyte;
};

// A relay with no sockets, which tells what it asked for.
struct Stage final : Relay::Surroundings {
    explicit Stage(std::optional<WorkerSocket> kind, bool connected = true) {
        settings.worker_socket = kind;
        settings.call_timeout = 60s;
        settings.drain_timeout = 2s;
        client_end.incoming = "request";
        grant(connected);
    }
    void grant(bool connected = true) {
        worker_end = {};
        relay.on_grant(settings, connected ? Relay::Link::fresh : Relay::Link::refused);
        settle();
    }
    void worker_closes(std::string reply, int error = 0) {
        worker_end.incoming = std::move(reply);
        worker_end.after_incoming = {.ended = true, .error = error};
        relay.on_worker({.readable = true, .input_ended = true});
        settle();
    }
    void lose(Reason reason, bool unaccepted = false) {
        relay.on_loss(reason, unaccepted);
        settle();
    }
    void pass(Duration delay) {
        clock += delay;
        if (due <= clock) relay.on_timer();
    }
    void settle() {
        while (std::exchange(wants_pump, false)) relay.pump();
    }
    std::string told() { return std::exchange(story, {}); }

    Endpoint& client() override { return client_end; }
    Endpoint& worker() override { return worker_end; }
    [[nodiscard]] Time now() const override { return clock; }
    void set_timer(Time time) override { due = time; }
    void pump_soon() override { wants_pump = true; }
    bool worker_listens() override { return listens; }
    void shut_worker() override { story += "shut;"; }
    void note_reply() override {}
    void checkin() override { story += "checkin;"; }
    void give_up(Reason reason) override { story.append(name(reason)).append(";"); }
    void ask_for_worker() override { story += "ask;"; }
    void rest(bool /*reusable*/) override { story += "rest;"; }
    void retry() override { story += "retry;"; }
    void close() override { story += "close;"; }

    config::PoolSettings settings;
    FakeEnd client_end;
    FakeEnd worker_end;
    Time clock{};
    Time due = forever;
    bool wants_pump = false;
    bool listens = false;
    std::string story;
    Relay relay{*this};
};

}  // namespace

TEST_CASE("a server is checked in when it closes, and its client may finish sending") {
    Stage stage(WorkerSocket::systemd);
    CHECK(stage.worker_end.received == "request");
    stage.worker_closes("reply");
    CHECK(stage.client_end.received == "reply<end>");
    CHECK(stage.told() == "checkin;");
    SUBCASE("for a time") { stage.pass(2s); }
    SUBCASE("or to its end") {
        stage.client_end.after_incoming = {.ended = true};
        stage.relay.on_client({.readable = true, .input_ended = true});
        CHECK(stage.worker_end.received == "request<end>");
    }
    CHECK(stage.told() == "close;");
}

TEST_CASE("a slow client holds the worker back, and loses nothing") {
    Stage stage(WorkerSocket::fastcgi);
    stage.client_end.room = 10;
    stage.worker_closes(std::string(3 * mebibyte, 'x'));
    CHECK(stage.worker_end.incoming.size() == 3 * mebibyte - io::Chunk::capacity);
    stage.client_end.room = 100 * mebibyte;
    stage.relay.on_client({.writable = true});
    stage.settle();
    CHECK(stage.client_end.received.size() == 3 * mebibyte + 5);
    CHECK(stage.told() == "shut;checkin;");
}

TEST_CASE("a worker is retired when its time runs out") {
    Stage stage(WorkerSocket::port);
    SUBCASE("in silence") {
        stage.pass(59s);
        CHECK(stage.told().empty());
        stage.pass(1s);
        CHECK(stage.told() == "call_timeout;close;");
    }
    SUBCASE("after its client has left") {
        stage.relay.on_client({.hung_up = true});
        stage.pass(2s);
        CHECK(stage.told() == "drain_timeout;close;");
    }
}

TEST_CASE("a connection that was never accepted goes to another worker, with its bytes") {
    Stage stage(WorkerSocket::port);
    SUBCASE("reset, then a clean exit") {
        stage.worker_closes("", ECONNRESET);
        stage.lose(Reason::exited);
    }
    SUBCASE("the exit is seen first") {
        stage.worker_end.after_incoming = {.ended = true, .error = ECONNRESET};
        stage.lose(Reason::exited);
    }
    SUBCASE("it is still in the backlog") { stage.lose(Reason::crashed, true); }
    CHECK(stage.told() == "retry;");
    stage.grant();
    CHECK(stage.worker_end.received == "request");
}

TEST_CASE("a connection that may have been accepted goes to no other") {
    Stage stage(WorkerSocket::port);
    SUBCASE("the worker crashed") {
        stage.worker_closes("", ECONNRESET);
        stage.lose(Reason::crashed);
    }
    SUBCASE("it had begun to answer") { stage.worker_closes("half", ECONNRESET); }
    SUBCASE("its listener is still open") {
        stage.listens = true;
        stage.worker_closes("", ECONNRESET);
    }
    SUBCASE("the connection outlived it") {
        stage.lose(Reason::exited);
        stage.worker_closes("", ECONNRESET);
    }
    SUBCASE("too much was sent to keep") {
        stage.client_end.incoming.assign(Relay::replay_limit, 'x');
        stage.relay.on_client({.readable = true});
        stage.settle();
        stage.worker_closes("", ECONNRESET);
    }
    CHECK((stage.story == "close;" || stage.client_end.received.ends_with("<end>")));
    stage.pass(1h);
    CHECK(stage.story.ends_with("close;"));
    CHECK(stage.story.find("retry") == std::string::npos);
}

TEST_CASE("a worker that refuses a connection has a moment to turn out dead") {
    Stage stage(WorkerSocket::path, false);
    SUBCASE("it does") {
        stage.lose(Reason::crashed);
        CHECK(stage.told() == "retry;");
    }
    SUBCASE("it does not") {
        stage.pass(1s);
        CHECK(stage.told() == "closed_stream;retry;");
    }
}

TEST_CASE("a refused client gets its last words, and its request is read so that they arrive") {
    Stage stage(WorkerSocket::path, false);
    stage.lose(Reason::crashed);
    stage.relay.on_refusal("sorry");
    stage.relay.on_client({.readable = true});
    CHECK((stage.client_end.received == "sorry<end>" && stage.client_end.incoming.empty()));
    stage.pass(1s);
    CHECK(stage.told() == "retry;close;");
}

TEST_CASE("what a stdio worker wrote before it went is delivered, though its stdout stays open") {
    Stage stage(std::nullopt);
    stage.worker_end.incoming = "last words";
    stage.lose(Reason::spent, true);
    CHECK(stage.client_end.received == "last words<end>");
}

}  // namespace procpool::gateway
