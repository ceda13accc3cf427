#include "procpool/client.hpp"

#include <doctest/doctest.h>

#include <cstdlib>
#include <filesystem>

#include "base/socket_path.hpp"

namespace procpool {
namespace {

using namespace std::chrono_literals;

// A real supervisor, with one worker: a shell that runs each request.
class Served {
public:
    Served() {
        REQUIRE(::mkdtemp(directory_.data()) != nullptr);
        start();
    }
    Served(const Served&) = delete;
    Served& operator=(const Served&) = delete;
    ~Served() {
        run("stop");
        std::filesystem::remove_all(directory_);
    }

    [[nodiscard]] std::string socket() const { return directory_ + "/sock"; }
    void start() {
        REQUIRE(run("serve --detach --size 1 --max-overflow 0 --keep-results 1h --probe echo "
                    "--keep-file :memory: --shell 'exec sh'") == 0);
    }
    int run(const std::string& words) {
        return std::system(
            ("'" PROCPOOL_BINARY "' " + words + " --socket '" + socket() + "'").c_str());
    }

private:
    std::string directory_ = temp_directory() + "/procpool-test.XXXXXX";
};

template <class Action> std::optional<Code> code_from(Action action) {
    try {
        action();
        return std::nullopt;
    } catch (const Error& error) {
        return error.code();
    }
}

}  // namespace

TEST_CASE_FIXTURE(Served, "a lease is checked in when it goes out of scope") {
    Client client(socket());
    const int pid = client.transaction("default", [](Lease& lease) {
        CHECK(lease.send("x=1; echo") == "");
        CHECK(!lease.address());
        return lease.pid();
    });
    CHECK(client.call("default", "echo $$ $x") == std::to_string(pid) + " 1");
}

TEST_CASE_FIXTURE(Served, "an exception has the worker replaced") {
    Client client(socket());
    const auto spoil = [](Lease& lease) { throw std::logic_error(lease.send("x=1; echo")); };
    CHECK_THROWS_AS(client.transaction("default", spoil), std::logic_error);
    CHECK(client.call("default", "echo ${x:-unset}") == "unset");
}

TEST_CASE_FIXTURE(Served, "a lease can be moved, outlive its client, and be ended once") {
    Lease first = Client(socket()).checkout("default");
    Lease second = std::move(first);
    CHECK(second.send("echo mine") == "mine");
    CHECK(second.checkin());
    CHECK(!second.checkin());
    CHECK(code_from([&] { second.send("echo"); }) == Code::no_lease);
}

TEST_CASE_FIXTURE(Served, "errors carry their code") {
    Client client(socket());
    CHECK(code_from([&] { client.call("default", "exit 1"); }) == Code::crashed);
    CHECK(code_from([&] { client.call("default", ":", {.timeout = 10ms}); }) == Code::call_timeout);
    CHECK(code_from([&] { client.call("other", "echo"); }) == Code::no_pool);
    const Lease held = client.checkout("default", {.wait = Options::forever});
    CHECK(code_from([&] { client.call("default", "echo", {.no_wait = true}); }) == Code::full);
    CHECK(code_from([&] { client.call("default", "echo", {.wait = 1ms}); }) == Code::wait_timeout);
    CHECK(Error::parse("FULL x").retry_is_safe());
    CHECK(!Error::parse("CRASHED x").retry_is_safe());
}

TEST_CASE_FIXTURE(Served, "a kept call outlives its client, and runs once") {
    const std::string count = "echo $((n += 1))";
    const std::string token = Client(socket()).submit("default", count, {.once = "key"});
    Client client(socket());
    CHECK(client.result(token, Options::forever) == "1");
    CHECK(client.call("default", count, {.once = "key"}) == "1");
    client.cancel(token);
    CHECK(code_from([&] { client.result(token); }) == Code::cancelled);
    CHECK(code_from([&] { client.cancel("other"); }) == Code::no_call);
}

TEST_CASE_FIXTURE(Served, "a client outlives a restart, but a lease does not") {
    Client client(socket());
    Lease lease = client.checkout("default");
    CHECK(code_from([&] { lease.send("kill -9 $(cat '" + socket() + ".lock')"); }) ==
          Code::disconnected);
    start();
    CHECK(client.call("default", "echo back") == "back");
    CHECK(code_from([&] { lease.send("echo"); }) == Code::disconnected);
}

TEST_CASE("a worker that takes no parameters refuses them, and ignores an id and offers") {
    const Served served;
    Client client(served.socket());
    const Options offering{.wait = 60s, .id = "mine", .offers = {{"name", "a"}}};
    const Options insisting{.wait = 60s, .params = {{"name", "a"}}};
    CHECK(client.call("default", "echo 1", offering) == "1");
    CHECK(code_from([&] { client.call("default", "echo 2", insisting); }) == Code::bad_request);
    Lease lease = client.checkout("default", insisting);
    CHECK(lease.send("echo 3", offering) == "3");
    CHECK(code_from([&] { lease.send("echo 4", insisting); }) == Code::bad_request);
}

TEST_CASE("an error has its fields only if the connection has asked for them") {
    const Served served;
    const auto crash = [&](bool explained) {
        Connection connection(served.socket());
        if (explained) connection.explain_errors();
        connection.queue(std::vector<std::string_view>{
            "CALL", "default", R"(printf 'a\nb' >&2; exit 3)", "WAIT", "FOREVER"});
        return Error::from(connection.receive());
    };
    const Error explained = crash(true);
    CHECK(explained.code() == Code::crashed);
    CHECK(explained.cause() == Cause::none);
    CHECK(explained.summary().ends_with("status 3"));
    CHECK(explained.details().empty());
    CHECK(explained.worker_stderr() == "a\nb");
    CHECK(explained.reason() == "crashed");
    CHECK(explained.exit_status() == 3);
    CHECK(!explained.signal());

    const Error plain = crash(false);
    CHECK(plain.summary().ends_with(R"(status 3; stderr: a\nb)"));
    CHECK(plain.worker_stderr().empty());
}

TEST_CASE("with no supervisor, nothing was sent") {
    CHECK(code_from([] { Client("/no/such/socket"); }) == Code::no_supervisor);
}

}  // namespace procpool
