#include "lending/keeping/store.hpp"

#include <algorithm>

#include "base/random.hpp"
#include "lending/keeping/file_table.hpp"
#include "lending/keeping/memory_table.hpp"

namespace procpool::lending {
namespace {

constexpr std::size_t read_in_a_commit = 4 * mebibyte;
constexpr std::size_t expiries_in_a_commit = 2000;
// Outcomes expire one by one, and each must not cost a commit.
constexpr Duration between_expiries = 50ms;

}  // namespace

// All that the thread touches.
struct Store::Desk {
    Desk(std::unique_ptr<KeptTable> its_table, KeptFile* its_file)
        : table(std::move(its_table)), file(its_file), book(*table) {}

    Receipt take(const Works& works, Time now, std::size_t limit) {
        book.set_limit(limit);
        std::size_t taken = 0;
        const auto run_until_read = [&](const auto& run) {
            const std::size_t most = book.bytes_read() + read_in_a_commit;
            for (taken = 0; taken < works.size() && book.bytes_read() < most;) run(*works[taken++]);
        };
        const Outcome all = book.together([&] {
            book.expire(now, expiries_in_a_commit + works.size());
            run_until_read([&](Work& work) { work.run(book, now); });
        });
        if (all) return {taken, book.totals()};
        // One by one, so that a step that does not fit fails alone.
        run_until_read([&](Work& work) {
            const Outcome one = book.together([&] { work.run(book, now); });
            if (!one) work.result = one.problem();
        });
        return {taken, book.totals()};
    }

    std::unique_ptr<KeptTable> table;
    KeptFile* file;
    KeptBook book;
};

Store::Store(io::Loop& loop, io::Callback stalled, io::Callback committed)
    : loop_(loop),
      committed_(std::move(committed)),
      desk_(std::make_shared<Desk>(std::make_unique<MemoryTable>(), nullptr)),
      seed_(random_number()),
      commit_soon_(loop, [this] { commit(); }),
      stall_(loop,
             [this, stalled = std::move(stalled)] {
                 stalled_ = true;
                 stalled();
             }),
      expiry_(loop, [this] { commit(); }) {}

Store::~Store() { close(); }

Result<KeptBook::Recovery> Store::open(const std::string& path,
                                       const KeptBook::Objection& objection) {
    try {
        auto table = std::make_unique<FileTable>(path);
        KeptFile& file = table->file();
        const auto desk = std::make_shared<Desk>(std::move(table), &file);
        desk->book.set_limit(limit_);
        auto recovery = desk->book.recover(file.now(), objection);
        file.commit();
        desk_ = desk;
        seed_ = file.seed();
        totals_ = desk->book.totals();
        background_.emplace(loop_);
        plan_expiry();
        return recovery;
    } catch (const Fatal& error) {
        return Problem{error.what()};
    }
}

void Store::close() {
    if (!idle() || closed()) return;
    expiry_.cancel();
    const auto desk = std::exchange(desk_, nullptr);
    if (desk->file == nullptr) return;
    desk->take({}, desk->file->now(), limit_);
    desk->file->close(desk->book.totals().calls.empty());
}

Time Store::now() const { return desk_ && desk_->file != nullptr ? desk_->file->now() : io::now(); }

void Store::enqueue(std::shared_ptr<Work> work, io::Callback report) {
    queued_.works.push_back(std::move(work));
    queued_.reports.push_back(std::move(report));
    commit_soon_.schedule();
}

void Store::commit() {
    if (closed() || std::exchange(committing_, true)) return;
    std::swap(current_, queued_);
    if (!background_) return deliver(desk_->take(current_.works, now(), limit_));
    stall_.set_after(longest_usual_commit);
    // The thread lets go of the desk before it reports, so that `close` is the end of the file.
    const auto take = [desk = std::weak_ptr(desk_), works = current_.works, now = now(),
                       limit = limit_] {
        const auto held = desk.lock();
        return held ? held->take(works, now, limit) : Receipt{};
    };
    job_ = background_->run(take, [this](Receipt receipt) { deliver(std::move(receipt)); });
}

void Store::deliver(Receipt receipt) {
    stall_.suspend();
    stalled_ = false;
    totals_ = std::move(receipt.totals);
    const auto put_back = [&](auto& from, auto& to) {
        const auto rest = from.begin() + static_cast<std::ptrdiff_t>(receipt.taken);
        to.insert(to.begin(), std::move_iterator(rest), std::move_iterator(from.end()));
    };
    put_back(current_.works, queued_.works);
    put_back(current_.reports, queued_.reports);
    for (std::size_t next = 0; next < receipt.taken; ++next) current_.reports[next]();
    current_.works.clear();
    current_.reports.clear();
    committing_ = false;
    if (!idle()) commit_soon_.schedule();
    plan_expiry();
    committed_();
}

void Store::plan_expiry() {
    const Time due = totals_.next_expiry;
    due < forever ? expiry_.set_after(std::max(due - now(), between_expiries)) : expiry_.cancel();
}

}  // namespace procpool::lending
