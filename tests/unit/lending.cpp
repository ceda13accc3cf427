// Calls and leases on real workers, with no door at all.

#include "config/resolve.hpp"
#include "lending/leases.hpp"
#include "lending/pools.hpp"
#include "unit/loop_driver.hpp"

namespace procpool::lending {
namespace {

struct Outcomes final : CallSink, LeaseRequest::Sink {
    void on_reply(worker::Reply reply) override { heard.push_back(std::move(reply.bytes)); }
    void on_failure(const Failure& failure) override { heard.emplace_back(name(failure.code)); }
    void on_lease(const std::string& token, const worker::Worker& /*worker*/) override {
        heard.push_back(token);
    }
    std::vector<std::string> heard;
};

// A pool of one `cat`.
struct Rig {
    Rig() {
        config::Flags flags;
        flags.add(*config::find_setting("size"), "1");
        flags.add(*config::find_setting("max-overflow"), "0");
        flags.add(*config::find_setting("wait-timeout"), "forever");
        flags.add(*config::find_setting("drain-timeout"), "forever");
        flags.set_command({"cat"});
        pools.add(config::resolve(flags.source(), "")->pools.at(0));
        budget.set_limit(mebibyte);
    }
    ~Rig() {
        pools.stop_all(io::now());
        run_until(loop, [this] { return stopped; });
    }

    std::unique_ptr<Call> call(std::string request) {
        auto made = std::make_unique<Call>(pools.list()[0], account, std::move(request),
                                           CallOptions{}, sink);
        made->start();
        return made;
    }
    std::string lease() {
        LeaseRequest request(pools.list()[0], leases, CallOptions(), false, sink);
        request.start();
        await(1);
        return std::exchange(sink.heard, {})[0];
    }
    std::unique_ptr<Send> send(const std::string& token, std::string request) {
        auto made = std::make_unique<Send>(account, std::move(request), CallOptions(), sink);
        leases.send({token}, *made);
        return made;
    }
    const std::vector<std::string>& await(std::size_t count) {
        run_until(loop, [&] { return sink.heard.size() >= count; });
        return sink.heard;
    }

    io::Loop loop;
    io::Log log{false};
    worker::Host host{loop, log, std::move(*worker::Launcher::load(1024))};
    bool stopped = false;
    Pools pools{host, [this] { stopped = true; }};
    Budget budget{loop, [] {}};
    Leases leases{loop, budget};
    Account account{budget, [] { FAIL("the budget was exceeded"); }};
    Outcomes sink;
};

using Texts = std::vector<std::string>;

}  // namespace

TEST_CASE("a charge leaves the budget with its owner") {
    io::Loop loop;
    Budget budget(loop, [] {});
    budget.set_limit(mebibyte);
    Account account(budget, [] {});
    {
        Charge first(account, 10);
        Charge second = std::move(first);
        second.resize(30);
        CHECK(budget.held() == 30);
        second = Charge(account, 5);
        CHECK(account.held() == 5);
    }
    CHECK(budget.held() == 0);
}

TEST_CASE("memory is freed from the large holder that has been inactive longest") {
    io::Loop loop;
    int warnings = 0;
    Budget budget(loop, [&] { ++warnings; });
    budget.set_limit(1000);
    std::array<std::optional<Account>, 3> accounts;
    std::array<Charge, 3> charges;
    for (std::size_t i = 0; i < accounts.size(); ++i) {
        run_until(loop, [&, then = loop.turn_began()] { return loop.turn_began() > then; });
        accounts.at(i).emplace(budget, [&charges, i] { charges.at(i) = {}; });
    }
    charges = {Charge(*accounts[0], 10), Charge(*accounts[1], 500), Charge(*accounts[2], 600)};
    run_until(loop, [&] { return warnings == 1; });
    CHECK(std::array{charges[0].bytes(), charges[1].bytes(), charges[2].bytes()} ==
          std::array<std::size_t, 3>{10, 0, 600});
}

TEST_CASE("an account that is spared comes last, but only until there is room") {
    io::Loop loop;
    Budget budget(loop, [] {});
    budget.set_limit(1000);
    std::string asked;
    std::array<std::optional<Account>, 3> accounts;
    std::array<Charge, 3> charges;
    for (std::size_t i = 0; i < accounts.size(); ++i) {
        accounts.at(i).emplace(budget, [&, i] {
            asked += std::to_string(i);
            if (i > 0 || !accounts[0]->spare()) charges.at(i) = {};
        });
        charges.at(i) = Charge(*accounts.at(i), 400);
    }
    budget.enforce();
    CHECK(asked == "01");
    accounts[1].reset();
    budget.set_limit(100);
    budget.enforce();
    CHECK(asked == "01020");
}

TEST_CASE("a call is charged while it waits, and destroying it gives it up") {
    Rig rig;
    auto first = rig.call("first");
    auto dropped = rig.call("dropped");
    const auto refused = rig.call("refused");
    const auto last = rig.call("last");
    CHECK(rig.account.held() > 4 * Payload::overhead);
    dropped.reset();
    refused->withdraw(Budget::refusal());
    CHECK(rig.await(3) == Texts{"FULL", "first", "last"});
    CHECK(rig.account.held() == 0);

    // The worker has this one, so its reply must come to nothing.
    rig.call("abandoned").reset();
    first = rig.call("next");
    CHECK(rig.await(4).back() == "next");
}

TEST_CASE("a request on a lease stays charged when its client leaves") {
    Rig rig;
    const std::string token = rig.lease();
    const auto running = rig.send(token, "running");
    rig.send(token, std::string(500'000, 'x')).reset();
    CHECK(rig.account.held() == 0);
    CHECK(rig.budget.held() > 500'000);

    SUBCASE("and runs in its turn") {
        const auto last = rig.send(token, "last");
        CHECK(rig.await(2) == Texts{"running", "last"});
        CHECK(rig.pools.list()[0]->records().stats().calls.count == 3);
    }
    SUBCASE("or is dropped for want of memory, and then the worker is not trusted") {
        bool ended = false;
        rig.leases.checkin({token}, false, [&](bool) { ended = true; });
        rig.budget.set_limit(1000);
        rig.budget.enforce();
        run_until(rig.loop, [&] { return ended; });
        CHECK(rig.pools.list()[0]->records().stats().of(Reason::holder_failed) == 1);
    }
    CHECK(rig.budget.held() == 0);
}

}  // namespace procpool::lending
