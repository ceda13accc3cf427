#include "io/line_writer.hpp"

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <utility>

#include "base/fd.hpp"
#include "base/text.hpp"
#include "base/time.hpp"
#include "io/signals.hpp"

namespace procpool::io {
namespace {

constexpr Duration longest_stall = 1s;
constexpr Duration longest_close = 10s;

}  // namespace

struct LineWriter::Shared {
    static constexpr std::size_t largest_write = 64 * kibibyte;
    static constexpr std::size_t cost_of_entry = 128;

    std::mutex mutex;
    std::condition_variable changed;
    std::deque<std::pair<std::size_t, Render>> entries;
    bool gathering = false;
    bool closing = false;
    bool closed = false;
    std::atomic<std::size_t> backlog = 0;
    std::atomic<std::uint64_t> lost = 0;
    std::atomic<std::uint64_t> lines_taken = 0;

    void run(int fd) {
        std::unique_lock lock(mutex);
        while (!closing || !entries.empty()) {
            changed.wait(lock, [this] { return closing || !entries.empty(); });
            auto batch = std::exchange(entries, {});
            lock.unlock();
            write(fd, batch);
            lock.lock();
            // Waking this thread for each line would cost more than the call that the line is
            // about.
            gathering = true;
            changed.wait_for(lock, 1ms, [this] { return closing || backlog >= largest_write; });
            gathering = false;
        }
        closed = true;
        changed.notify_all();
    }

    void write(int fd, decltype(entries)& batch) {
        std::string text;
        const auto flush = [&] {
            if (!write_all(fd, text)) {
                lost += count_lines(text);
            }
            text.clear();
        };
        const Emit emit = [&](std::string_view line) {
            text.append(line).push_back('\n');
            ++lines_taken;
            if (text.size() >= largest_write) flush();
        };
        for (; !batch.empty(); batch.pop_front()) {
            batch.front().second(emit);
            backlog -= batch.front().first;
        }
        flush();
    }
};

LineWriter::LineWriter(int fd)
    : shared_(std::make_shared<Shared>()),
      thread_(start_thread([shared = shared_, fd] { shared->run(fd); })) {}

LineWriter::~LineWriter() {
    std::unique_lock lock(shared_->mutex);
    shared_->closing = true;
    shared_->changed.notify_all();
    const auto late = std::chrono::steady_clock::now() + longest_close;
    bool closed = false;
    for (bool moved = true; !closed && moved && std::chrono::steady_clock::now() < late;) {
        const std::uint64_t before = shared_->lines_taken;
        closed = shared_->changed.wait_for(lock, longest_stall, [this] { return shared_->closed; });
        moved = shared_->lines_taken != before;
    }
    lock.unlock();
    if (closed) {
        thread_.join();
    } else {
        thread_.detach();
    }
}

std::size_t LineWriter::backlog() const { return shared_->backlog; }

void LineWriter::write(std::string line) {
    const std::size_t bytes = line.size();
    write(bytes, [text = std::move(line)](const Emit& emit) { emit(text); });
}

void LineWriter::write(std::size_t bytes, Render render) {
    shared_->backlog += bytes += Shared::cost_of_entry;
    {
        const std::lock_guard lock(shared_->mutex);
        shared_->entries.emplace_back(bytes, std::move(render));
        if (shared_->gathering && shared_->backlog < Shared::largest_write) return;
    }
    shared_->changed.notify_all();
}

void LineWriter::count_lost(std::uint64_t lines) { shared_->lost += lines; }

std::uint64_t LineWriter::lost() const { return shared_->lost; }

}  // namespace procpool::io
