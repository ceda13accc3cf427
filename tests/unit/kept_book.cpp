#include "lending/keeping/kept_book.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <random>

#include "base/random.hpp"
#include "lending/keeping/file_table.hpp"
#include "lending/keeping/memory_table.hpp"

namespace procpool::lending {
namespace {

using Verdict = KeptBook::Finding::Verdict;

SharedAnswer reply_of(std::size_t size) {
    return std::make_shared<const worker::Answer>(worker::Reply{std::string(size, 'r')});
}

// A disk that never waits.
class LastingTable final : public MemoryTable {
public:
    void put_order(KeptId id, const Order& order) override { orders_[id] = order; }
    std::optional<Order> order(KeptId id) override {
        return orders_.contains(id) ? std::optional(orders_.at(id)) : std::nullopt;
    }
    void erase(KeptId id) override {
        orders_.erase(id);
        MemoryTable::erase(id);
    }

private:
    std::map<KeptId, Order> orders_;
};

// Puts a book through random events, and keeps its own account of what must then hold.
class Audit {
public:
    static constexpr std::size_t limit = 20'000;

    // Without a path, the table is in memory.
    Audit(unsigned seed, std::string path) : random_(seed), path_(std::move(path)) { restart(); }

    void step() {
        const auto kind = random_() % 40;
        if (kind == 0) {
            restart();
        } else if (kind == 1 && !path_.empty()) {
            fail_a_commit();
        } else {
            REQUIRE(book_->together([&] { change(kind / 4); }));
        }
        std::size_t held = 0;
        for (const auto& [id, call] : calls_) {
            REQUIRE(table_->with_id(id)->stage == call.stage);
            held += call.entry.bytes + KeptBook::ended_overhead;
            if (!call.entry.token.empty()) check_outcome(call, book_->find(now_, call.entry.token));
        }
        REQUIRE_MESSAGE(book_->totals().bytes >= held, "all that is held is counted");
        REQUIRE_MESSAGE(book_->totals().bytes <= limit, "the limit holds");
    }

    void wind_down() {
        for (auto call = calls_.begin(); call != calls_.end();) end(call++, Code::stopping);
        pass(1h);
        const auto& [bytes, calls, next_expiry] = book_->totals();
        CHECK((calls.empty() && bytes == 0 && next_expiry == forever));
    }

    std::map<Verdict, int> verdicts;

private:
    struct Known {
        KeptEntry entry;
        std::optional<std::string> request;  // Unless it has a secret.
        KeptStage stage = KeptStage::waiting;
        Time expires_at = forever;
        std::optional<Code> failure{};
    };
    using Calls = std::map<KeptId, Known>;

    void change(std::size_t kind) {
        if (kind < 4) return apply();
        if (kind < 5) return pass(Duration(1s) * (random_() % 8));
        if (calls_.empty()) return;
        const auto call = std::next(calls_.begin(), static_cast<long>(random_() % calls_.size()));
        kind < 9 ? advance(call) : cancel(call->second);
    }

    static void check_outcome(const Known& call, const KeptBook::Finding& finding) {
        REQUIRE_MESSAGE(finding.verdict == Verdict::found, "a promise lasts until it expires");
        REQUIRE((finding.outcome != nullptr) == (call.stage == KeptStage::ended));
        if (!finding.outcome) return;
        const worker::Answer& outcome = *finding.outcome;
        const bool same = outcome ? !call.failure && outcome->bytes.size() == call.entry.bytes
                                  : outcome.problem().code == call.failure;
        REQUIRE_MESSAGE(same, "a call has one outcome");
    }

    void apply() {
        const Order order{.request = std::to_string(random_()), .program = "p"};
        const KeptEntry entry{.pool = random_() % 4 == 0 ? "fleeting" : "lasting",
                              .key = std::string(random_() % 6, 'k'),
                              .digest = {random_() % 2},
                              .token = random_() % 3 == 0 ? "" : "t" + order.request,
                              .bytes = random_() % 3000,
                              .keep_for = Duration(1s) * (1 + random_() % 20)};
        const bool secret = random_() % 5 == 0;
        const auto owner = std::ranges::find_if(calls_, [&](const auto& each) {
            return !entry.key.empty() && each.second.entry.key == entry.key;
        });
        const std::size_t room = limit - book_->totals().bytes;
        const auto finding = book_->admit(now_, entry, secret ? nullptr : &order);
        ++verdicts[finding.verdict];
        if (owner == calls_.end()) {
            const bool fits = room >= KeptBook::live_overhead + entry.key.size() + entry.bytes;
            REQUIRE(finding.verdict == (fits ? Verdict::opened : Verdict::full));
            const Known call{entry, secret ? std::nullopt : std::optional(order.request)};
            if (fits) REQUIRE(calls_.emplace(finding.id, call).second);
        } else if (Known& call = owner->second; call.entry.digest == entry.digest) {
            REQUIRE_MESSAGE((finding.verdict == Verdict::found && finding.id == owner->first),
                            "a key runs once");
            if (call.entry.token.empty()) call.entry.token = entry.token;
            REQUIRE_MESSAGE(finding.token == call.entry.token, "a call has one token");
            if (entry.token.empty()) check_outcome(call, finding);
        } else {
            REQUIRE_MESSAGE(finding.verdict == Verdict::conflict,
                            "nobody gets another request's outcome");
        }
    }

    void advance(Calls::iterator place) {
        auto& [id, call] = *place;
        if (random_() % 2 == 0) {
            const bool running = call.stage != KeptStage::running;
            book_->set_running(id, running);
            if (call.stage == KeptStage::ended) return;
            call.stage = running ? KeptStage::running : KeptStage::waiting;
            return;
        }
        if (call.stage != KeptStage::running) return end(place, Code::wait_timeout);
        const std::size_t size = random_() % 9000;
        const bool had_room = book_->totals().bytes + size <= limit;
        book_->finish(now_, id, reply_of(size));
        const bool kept = !table_->with_id(id) || *table_->outcome(id);
        REQUIRE_MESSAGE((kept || !had_room), "an outcome that fits is kept");
        expect_end(place, kept ? std::nullopt : std::optional(Code::failed), kept ? size : 0);
    }

    void end(Calls::iterator place, Code code) {
        book_->finish(now_, place->first, std::make_shared<worker::Answer>(Failure{code, ""}));
        if (place->second.stage != KeptStage::ended) expect_end(place, code, 0);
    }

    void expect_end(Calls::iterator place, std::optional<Code> failure, std::size_t bytes) {
        Known& call = place->second;
        if (call.stage == KeptStage::waiting) call.entry.key.clear();
        call.entry.bytes = bytes;
        call = {call.entry, {}, KeptStage::ended, now_ + call.entry.keep_for, failure};
        if (call.entry.key.empty() && call.entry.token.empty()) calls_.erase(place);
    }

    void cancel(Known& call) {
        if (call.entry.token.empty()) return;
        REQUIRE(book_->cancel(now_, call.entry.token).verdict == Verdict::found);
        call.entry.bytes = 0;
        call = {call.entry,
                {},
                KeptStage::ended,
                std::min(call.expires_at, now_ + call.entry.keep_for),
                Code::cancelled};
    }

    void pass(Duration delay) {
        now_ += delay;
        book_->expire(now_, 1000);
        std::erase_if(calls_, [&](const auto& each) {
            const bool expired = each.second.expires_at <= now_;
            REQUIRE_MESSAGE(table_->with_id(each.first).has_value() != expired,
                            "a call expires at its time");
            return expired;
        });
    }

    void fail_a_commit() {
        REQUIRE(!book_->together([&] {
            book_->admit(now_, {.pool = "lasting", .token = "unheard"}, nullptr);
            for (const auto& [id, call] : calls_) book_->finish(now_, id, reply_of(1));
            throw Fatal(1, "the disk is full");
        }));
        REQUIRE(book_->find(now_, "unheard").verdict == Verdict::unknown);
    }

    void restart() {
        book_.reset();
        if (!path_.empty()) {
            table_.reset();
            table_ = std::make_unique<FileTable>(path_);
        }
        book_.emplace(*table_).set_limit(limit);
        const auto recovery = book_->recover(now_, [](const KeptBook::Waiting& call) {
            const Failure gone{Code::no_pool, ""};
            return call.entry.pool == "fleeting" ? std::optional(gone) : std::nullopt;
        });
        table_->commit();

        std::vector<std::string> expected;
        for (auto next = calls_.begin(); next != calls_.end();) {
            const auto place = next++;
            const Known& call = place->second;
            if (call.stage == KeptStage::ended) continue;
            if (call.stage == KeptStage::running) {
                expect_end(place, Code::crashed, 0);
            } else if (!call.request || call.entry.pool == "fleeting") {
                expect_end(place, call.request ? Code::no_pool : Code::unavailable, 0);
            } else {
                expected.push_back(*call.request);
            }
        }
        const auto request = [](const KeptBook::Waiting& call) { return call.order.request; };
        REQUIRE_MESSAGE(std::ranges::equal(recovery.waiting, expected, {}, request),
                        "those that waited go on, in their order, and no others");
    }

    std::mt19937 random_;
    std::string path_;
    std::unique_ptr<KeptTable> table_ = std::make_unique<LastingTable>();
    std::optional<KeptBook> book_;
    Time now_{};
    Calls calls_;
};

void audit_book(unsigned seed, const std::string& path) {
    CAPTURE(seed);
    Audit audit(seed, path);
    for (int step = 0; step < 500; ++step) audit.step();
    audit.wind_down();
    CHECK(audit.verdicts.size() == 4);
}

}  // namespace

TEST_CASE("kept calls keep their rules through any order of events and restarts") {
    for (unsigned seed = 0; seed < 100; ++seed) audit_book(seed, "");
}

TEST_CASE("and so they do in a file, whose commits can fail") {
    const auto path = std::filesystem::temp_directory_path() / ("kept-" + random_token());
    for (unsigned seed = 0; seed < 3; ++seed) {
        audit_book(seed, path);
        std::filesystem::remove(path);
    }
}

TEST_CASE("a lower limit drops no kept call, and a reply may still take its request's room") {
    MemoryTable table;
    KeptBook book(table);
    book.set_limit(100'000);
    const KeptId id = book.admit(0s, {.key = "k", .bytes = 5000, .keep_for = forever}, nullptr).id;
    book.set_limit(1);
    book.set_running(id, true);
    book.finish(0s, id, reply_of(5000));
    book.expire(1000h, 1);
    CHECK((*book.admit(1000h, {.key = "k"}, nullptr).outcome)->bytes.size() == 5000);
}

}  // namespace procpool::lending
