#include "lending/kept_book.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <map>
#include <random>

namespace procpool::lending {
namespace {

// Puts a book through random events, and keeps its own account of what must then hold.
class Audit {
public:
    static constexpr std::size_t limit = 20'000;

    explicit Audit(unsigned seed) : random_(seed) { book_.set_limit(limit); }

    void step() {
        const auto kind = random_() % 10;
        if (kind < 4) {
            apply();
        } else if (kind < 5) {
            pass(Duration(1s) * (random_() % 8));
        } else if (!calls_.empty()) {
            const auto call =
                std::next(calls_.begin(), static_cast<long>(random_() % calls_.size()));
            kind < 9 ? advance(call->first, call->second) : cancel(call->first, call->second);
        }
        std::size_t held = 0;
        for (const auto& [id, call] : calls_) {
            REQUIRE(book_.stage(id) == call.stage);
            held += call.bytes + KeptBook::ended_overhead;
        }
        REQUIRE_MESSAGE(book_.bytes() >= held, "all that is held is counted");
        REQUIRE_MESSAGE(book_.bytes() <= limit, "the limit holds");
    }

    void wind_down() {
        for (auto& [id, call] : calls_) cancel(id, call);
        pass(1h);
        CHECK((book_.size() == 0 && book_.bytes() == 0 && book_.next_expiry() == forever));
    }

    std::map<KeptBook::Admission::Verdict, int> verdicts;

private:
    using Stage = KeptBook::Stage;
    struct Known {
        KeptBook::Application application;
        std::size_t bytes;
        Stage stage = Stage::waiting;
        Time expires_at = forever;
    };

    void apply() {
        using Verdict = KeptBook::Admission::Verdict;
        const KeptBook::Application application{.key = std::string(random_() % 6, 'k'),
                                                .digest = {random_() % 2},
                                                .bytes = random_() % 3000,
                                                .keep_for = Duration(1s) * (1 + random_() % 20)};
        const auto owner = std::ranges::find_if(calls_, [&](const auto& each) {
            return !application.key.empty() && each.second.application.key == application.key;
        });
        const std::size_t room = limit - book_.bytes();
        const auto [verdict, id] = book_.admit(application);
        ++verdicts[verdict];
        if (owner == calls_.end()) {
            const bool fits =
                room >= KeptBook::live_overhead + application.key.size() + application.bytes;
            REQUIRE(verdict == (fits ? Verdict::opened : Verdict::full));
            if (fits) REQUIRE(calls_.emplace(id, Known{application, application.bytes}).second);
        } else if (owner->second.application.digest == application.digest) {
            REQUIRE_MESSAGE((verdict == Verdict::joined && id == owner->first), "a key runs once");
        } else {
            REQUIRE_MESSAGE(verdict == Verdict::conflict, "nobody gets another request's outcome");
        }
    }

    void advance(KeptId id, Known& call) {
        if (call.expires_at < forever) return;
        const bool was_running = call.stage == Stage::running;
        if (random_() % 3 == 0) {
            call.stage = was_running ? Stage::waiting : Stage::running;
            return book_.set_running(id, !was_running);
        }
        const std::size_t outcome = random_() % 9000;
        const bool had_room = book_.bytes() + outcome <= limit;
        const bool kept = book_.finish(now_, id, outcome);
        REQUIRE_MESSAGE((kept || !had_room), "an outcome that fits is kept");
        if (!was_running) call.application.key.clear();
        call = {call.application, kept ? outcome : 0, Stage::ended,
                now_ + call.application.keep_for};
    }

    void cancel(KeptId id, Known& call) {
        book_.cancel(now_, id);
        call = {call.application, 0, Stage::ended,
                std::min(call.expires_at, now_ + call.application.keep_for)};
    }

    void pass(Duration delay) {
        now_ += delay;
        while (const auto id = book_.expire_one(now_)) {
            REQUIRE_MESSAGE(calls_.extract(*id).mapped().expires_at <= now_, "none expires early");
        }
        for (const auto& [id, call] : calls_) REQUIRE(call.expires_at > now_);
    }

    std::mt19937 random_;
    KeptBook book_;
    Time now_{};
    std::map<KeptId, Known> calls_;
};

}  // namespace

TEST_CASE("kept calls keep their rules through any order of events") {
    for (unsigned seed = 0; seed < 100; ++seed) {
        CAPTURE(seed);
        Audit audit(seed);
        for (int step = 0; step < 500; ++step) audit.step();
        audit.wind_down();
        CHECK(audit.verdicts.size() == 4);
    }
}

TEST_CASE("a lower limit drops no kept call, and a reply may still take its request's room") {
    KeptBook book;
    book.set_limit(100'000);
    const KeptId id = book.admit({.key = "k", .bytes = 5000, .keep_for = forever}).id;
    book.set_limit(1);
    book.set_running(id, true);
    CHECK(book.finish(0s, id, 5000));
    CHECK(book.admit({.key = "k"}).id == id);
    CHECK(!book.expire_one(1000h));
}

}  // namespace procpool::lending
