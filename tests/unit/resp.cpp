#include <doctest/doctest.h>

#include "resp/options.hpp"
#include "resp/shedding.hpp"

namespace procpool::resp {
namespace {

using Texts = std::vector<std::string>;

// A connection without its socket.
struct Client final : Inbox::Reader {
    Client() { budget.set_limit(mebibyte); }

    [[nodiscard]] bool takes_commands() const override { return heard.size() < appetite; }
    void on_command(protocol::Words& words) override { heard.push_back(words[0]); }
    void on_bad_command(const Failure& failure, bool /*broken*/) override {
        heard.emplace_back(name(failure.code));
    }

    io::Loop loop;
    lending::Budget budget{loop, [] {}};
    lending::Account account{budget, [] {}};
    Inbox inbox{account, *this};
    Outbox outbox{account};
    Texts heard;
    std::size_t appetite = 100;
};

class Waiting final : public PendingCommand {
public:
    Waiting(Client& client, Awaits awaits, std::size_t size)
        : outbox_(client.outbox),
          place_(outbox_.reserve()),
          awaits_(awaits),
          request_(client.account, std::string(size, 'x')) {}

    static void add(Client& client, Awaits awaits, std::size_t size) {
        auto command = std::make_unique<Waiting>(client, awaits, size);
        const Outbox::Place place = command->place_;
        client.outbox.add_pending(place, std::move(command));
    }
    [[nodiscard]] Awaits awaits() const override { return awaits_; }
    void withdraw(const Failure& failure) override {
        if (!request_.release().empty()) outbox_.fill(place_, std::string(name(failure.code)));
    }

private:
    Outbox& outbox_;
    Outbox::Place place_;
    Awaits awaits_;
    lending::Payload request_;
};

}  // namespace

TEST_CASE("an inbox keeps, and is charged for, what the client sent too soon") {
    Client client;
    client.appetite = 1;
    client.inbox.take("ONE\nTWO\nTHR", 100);
    CHECK(client.heard == Texts{"ONE"});
    CHECK(client.account.held() == 7);
    client.appetite = 3;
    client.inbox.take("EE\n", 100);
    CHECK(client.heard == Texts{"ONE", "TWO", "THREE"});
    CHECK(client.account.held() == 0);
}

TEST_CASE("replies leave an outbox in the order of their commands") {
    Client client;
    Outbox& outbox = client.outbox;
    const std::array places{outbox.reserve(), outbox.reserve(), outbox.reserve()};
    outbox.fill(places[1], "b");
    outbox.collect();
    CHECK((outbox.ready().empty() && client.account.held() == 1));
    outbox.fill(places[0], "a");
    outbox.collect();
    CHECK((outbox.ready() == "ab" && outbox.pending() == 1));
    outbox.consume(2);
    outbox.fill(places[2], "c");
    outbox.collect();
    CHECK((outbox.ready() == "c" && client.account.held() == 1));
}

TEST_CASE("shedding takes the largest part first, and asks for a close only at the last") {
    Client client;
    const auto shed_once = [&] { return shed(client.account, client.inbox, client.outbox); };
    client.outbox.append("unread ");
    Waiting::add(client, PendingCommand::Awaits::lease, 20'000);
    Waiting::add(client, PendingCommand::Awaits::worker, 1);
    client.outbox.fill(client.outbox.reserve(), std::string(30'000, 'r'));
    client.inbox.take("*2\r\n$1\r\nX\r\n$10001\r\n" + std::string(10'000, 'p'), mebibyte);

    for (const std::size_t most : {31'000, 11'000, 200}) {
        REQUIRE(shed_once());
        CHECK(client.account.held() < most);
    }
    CHECK(!shed_once());
    client.outbox.collect();
    CHECK(client.outbox.ready().starts_with("unread FULLFULL-FAILED the call ran"));
    CHECK(client.heard == Texts{"FULL"});
}

TEST_CASE("a long error that is shed keeps its code") {
    Client client;
    client.outbox.fail(client.outbox.reserve(), {Code::crashed, std::string(2000, 'e')});
    REQUIRE(shed(client.account, client.inbox, client.outbox));
    client.outbox.collect();
    CHECK(client.outbox.ready() == "-CRASHED " + std::string(200, 'e') + "...\r\n");
}

TEST_CASE("a request is charged for the room that it has been given") {
    Client client;
    client.inbox.take("*1\r\n$80000\r\n", mebibyte);
    CHECK(client.account.held() == 0);
    client.inbox.take(std::string(20'000, 'p'), mebibyte);
    CHECK(client.account.held() >= 80'000);
}

TEST_CASE("a reply is charged until its memory is given up") {
    Client client;
    client.outbox.append(std::string(100'000, 'r'));
    client.outbox.consume(40'000);
    CHECK(client.account.held() == 100'000);
    client.outbox.consume(50'000);
    CHECK(client.account.held() == 10'000);
}

TEST_CASE("options") {
    const auto parse = [](const Texts& words) { return parse_options(words, {true, true}); };
    const auto all = parse({"priority", "LOW", "wait", "5", "KEY", "WAIT", "Timeout", "forever"});
    REQUIRE(all);
    CHECK(all->checkout.priority == pool::Priority::low);
    CHECK(all->checkout.patience.limit == 5ms);
    CHECK(all->checkout.key == parse({"KEY", "WAIT"})->checkout.key);
    CHECK(all->timeout == forever);
    for (const Texts& wrong : {Texts{"WAIT"}, {"KEY"}, {"NOWAIT", "NOWAIT"}, {"PRIORITY", "1"}}) {
        CHECK(!parse(wrong));
    }
}

}  // namespace procpool::resp
