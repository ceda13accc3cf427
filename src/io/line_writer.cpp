#include "io/line_writer.hpp"

#include <algorithm>
#include <mutex>

#include "base/fd.hpp"

namespace procpool::io {

struct LineWriter::Shared {
    std::mutex mutex;
    std::condition_variable changed;
    std::string backlog;
    std::uint64_t lost = 0;
    bool closing = false;
    bool closed = false;

    void run(int fd) {
        std::string batch;
        std::unique_lock lock(mutex);
        while (!closing || !backlog.empty()) {
            changed.wait(lock, [this] { return closing || !backlog.empty(); });
            batch.swap(backlog);
            lock.unlock();
            const bool written = write_all(fd, batch);
            lock.lock();
            if (!written) lost += static_cast<std::uint64_t>(std::ranges::count(batch, '\n'));
            batch.clear();
        }
        closed = true;
        changed.notify_all();
    }
};

LineWriter::LineWriter(int fd)
    : shared_(std::make_shared<Shared>()), thread_([shared = shared_, fd] { shared->run(fd); }) {}

LineWriter::~LineWriter() {
    std::unique_lock lock(shared_->mutex);
    shared_->closing = true;
    shared_->changed.notify_all();
    const bool closed = shared_->changed.wait_for(lock, 1s, [this] { return shared_->closed; });
    lock.unlock();
    if (closed) {
        thread_.join();
    } else {
        thread_.detach();
    }
}

bool LineWriter::admit_line() {
    const std::lock_guard lock(shared_->mutex);
    if (shared_->backlog.size() < backlog_limit) return true;
    ++shared_->lost;
    return false;
}

void LineWriter::write(std::string_view line) {
    {
        const std::lock_guard lock(shared_->mutex);
        shared_->backlog.append(line).push_back('\n');
    }
    shared_->changed.notify_all();
}

std::uint64_t LineWriter::lost() const {
    const std::lock_guard lock(shared_->mutex);
    return shared_->lost;
}

}  // namespace procpool::io
