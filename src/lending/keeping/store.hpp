#pragma once

#include "io/background.hpp"
#include "lending/keeping/kept_book.hpp"

namespace procpool::lending {

// Takes steps in the KeptBook, in the order in which they were asked for, and reports each once it
// is on disk. With a file it works on a thread, and the steps that come during one commit share the
// next.
class Store : Pinned {
public:
    static constexpr Duration longest_usual_commit = 100ms;

    // `stalled` is called when a commit takes longer than usual, and `committed` after each one.
    Store(io::Loop& loop, io::Callback stalled, io::Callback committed);
    ~Store();

    // In place of memory, which must hold nothing. It waits for the disk.
    Result<KeptBook::Recovery> open(const std::string& path, const KeptBook::Objection& objection);
    // Afterwards it takes no more steps. It does nothing unless it is `idle`.
    void close();
    void set_limit(std::size_t bytes) { limit_ = bytes; }

    // `step` gets the book and the time. It must own all that it uses, and may be run again after
    // a failure. `done` gets its result, on the loop and never before this returns.
    template <class Step, class Done> void ask(Step step, Done done) {
        struct Own final : Work {
            explicit Own(Step&& its_step) : take(std::move(its_step)) {}
            void run(KeptBook& book, Time now) override { result = take(book, now); }
            Step take;
        };
        const auto work = std::make_shared<Own>(std::move(step));
        enqueue(work, [own = work.get(), done = std::move(done)] { done(own->result); });
    }

    [[nodiscard]] bool durable() const { return background_.has_value(); }
    [[nodiscard]] bool idle() const { return !committing_ && queued_.works.empty(); }
    [[nodiscard]] bool stalled() const { return stalled_; }
    [[nodiscard]] bool closed() const { return !desk_; }
    // On the book's clock.
    [[nodiscard]] Time now() const;
    [[nodiscard]] std::uint64_t seed() const { return seed_; }
    [[nodiscard]] std::size_t limit() const { return limit_; }
    // As of the last commit.
    [[nodiscard]] const KeptBook::Totals& totals() const { return totals_; }

private:
    struct Work : Pinned {
        virtual ~Work() = default;
        virtual void run(KeptBook& book, Time now) = 0;
        Result<KeptBook::Finding> result;
    };
    using Works = std::vector<std::shared_ptr<Work>>;
    struct Batch {
        Works works;
        std::vector<io::Callback> reports;  // These never leave the loop's thread.
    };
    struct Desk;
    struct Receipt {
        std::size_t taken;  // Of the batch's steps.
        KeptBook::Totals totals;
    };

    void enqueue(std::shared_ptr<Work> work, io::Callback report);
    void commit();
    void deliver(Receipt receipt);
    void plan_expiry();

    io::Loop& loop_;
    io::Callback committed_;
    std::shared_ptr<Desk> desk_;
    std::uint64_t seed_;
    std::size_t limit_ = 0;
    KeptBook::Totals totals_;
    Batch queued_;
    Batch current_;
    bool committing_ = false;
    bool stalled_ = false;
    io::Deferred commit_soon_;
    io::Timer stall_;
    io::Timer expiry_;
    std::optional<io::Background> background_;
    io::Background::Job job_;
};

}  // namespace procpool::lending
