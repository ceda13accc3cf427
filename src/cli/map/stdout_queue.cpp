#include "cli/map/stdout_queue.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <climits>

namespace procpool::cli {

StdoutQueue::StdoutQueue(char line_end, Spool& spool) : line_end_(line_end), spool_(spool) {
    struct stat status {};
    may_block_ = ::fstat(STDOUT_FILENO, &status) != 0 || !S_ISREG(status.st_mode);
}

void StdoutQueue::push(Spool::Piece lines) {
    spooled_bytes_ += lines.size;
    spooled_.push_back(std::move(lines));
    refill();
}

void StdoutQueue::refill() {
    for (; !spooled_.empty() && bytes_.size() < 256 * kibibyte; spooled_.pop_front()) {
        spooled_bytes_ -= spooled_.front().size;
        bytes_.append(spool_.take(std::move(spooled_.front())));
    }
}

pollfd StdoutQueue::wanted() const { return {bytes_.empty() ? -1 : STDOUT_FILENO, POLLOUT, 0}; }

void StdoutQueue::write(Duration patience) {
    while (!bytes_.empty() && error_ == 0) {
        pollfd out = wanted();
        if (may_block_ && ::poll(&out, 1, static_cast<int>(patience / 1ms)) != 1) return;
        const std::string_view piece = next_piece();
        const ssize_t count = ::write(STDOUT_FILENO, piece.data(), piece.size());
        if (count < 0 && (errno == EAGAIN || errno == EINTR)) return;
        if (count < 0) error_ = errno;
        if (count > 0) bytes_.consume(static_cast<std::size_t>(count));
        refill();
    }
    for (; !bytes_.empty(); refill()) bytes_.clear();
}

// Other processes share the descriptor, so it cannot be made non-blocking. But a pipe that has any
// room takes PIPE_BUF at once, and in one piece, so that a kill cuts no short line in two.
std::string_view StdoutQueue::next_piece() const {
    if (!may_block_) return bytes_.view();
    const std::string_view piece = bytes_.view().substr(0, PIPE_BUF);
    const std::size_t end = piece.rfind(line_end_);
    return end == std::string_view::npos ? piece : piece.substr(0, end + 1);
}

}  // namespace procpool::cli
