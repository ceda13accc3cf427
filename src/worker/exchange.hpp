#pragma once

#include <algorithm>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/time.hpp"
#include "protocol/framing.hpp"
#include "protocol/tagged.hpp"
#include "worker/request.hpp"

namespace procpool::worker {

// One exchange with a stdio worker: the requests that go out together, and the replies that come
// back. It keeps track of both, and does no input or output.
class Exchange {
public:
    struct Call {
        protocol::FramedRequest request;
        std::string nonce;
        std::optional<Duration> timeout;
        bool streams;
        std::size_t start;  // Where it is in all that is written.
    };
    struct Reply {
        std::string text;
        // Under `tagged`, the worker's own error. Else words that follow "worker 123".
        std::optional<std::string> failure;
        bool streams;
    };
    enum class Step { more, part, reply, bad };

    explicit Exchange(const protocol::Framing& framing) : framing_(framing) {}

    void add(Request request, std::string nonce);
    // No more will be added.
    void seal();
    void clear();
    // Whether any call has yet to be answered, or to have its reply taken.
    explicit operator bool() const { return taken_ < calls_.size(); }
    [[nodiscard]] std::size_t size() const { return calls_.size(); }
    // The one whose reply is due, or else the last.
    [[nodiscard]] Call& current() { return calls_[std::min(answered(), size() - 1)]; }

    // The next bytes to write, in at most so many pieces.
    std::span<const std::string_view> unwritten(std::size_t most);
    void wrote(std::size_t count);
    [[nodiscard]] std::size_t written() const { return written_; }
    [[nodiscard]] std::size_t total() const { return total_; }
    [[nodiscard]] bool all_written() const { return written_ == total_; }

    // Uses input up to the end of the next reply, or of the next part of one that streams. After
    // `bad`, see `complaint`.
    Step feed(std::string_view& input);
    std::string take_part() { return std::exchange(parts_, {}); }
    // Under `eof` framing, the reply ends with the worker.
    void end_reply();
    // For a probe, whose answer may follow a banner: drops the last reply, and awaits it anew.
    std::string retract_reply();
    [[nodiscard]] const std::string& complaint() const { return complaint_; }
    [[nodiscard]] std::string_view partial_reply() const;
    [[nodiscard]] const Reply& last_reply() const { return replies_.back(); }
    [[nodiscard]] bool all_answered() const { return answered() == calls_.size(); }

    // Replaces the contents of `replies` with those not yet taken.
    void take_replies(std::vector<Reply>& replies);

    // Whether the worker has answered a request that it had not begun to read.
    [[nodiscard]] bool answered_unread(std::size_t left_in_pipe) const;
    // The requests that the worker has not begun to read.
    std::vector<std::string> take_unread(std::size_t left_in_pipe);

private:
    [[nodiscard]] std::size_t answered() const { return taken_ + replies_.size(); }
    Step feed_tagged(std::string_view& input);
    Step complain(std::string complaint);

    const protocol::Framing& framing_;
    std::string header_;  // Goes before the calls.
    std::vector<Call> calls_;
    std::vector<std::string_view> pieces_;
    std::size_t total_ = 0;
    std::size_t written_ = 0;
    std::size_t writing_ = 0;  // The first call that is not all written.

    std::optional<protocol::ReplyCollector> collector_;
    protocol::TaggedReader tags_;
    std::string parts_;  // Of the reply that is due.
    std::vector<Reply> replies_;
    std::size_t taken_ = 0;
    std::string last_nonce_;  // Of the reply before, also across exchanges.
    std::string complaint_;
};

}  // namespace procpool::worker
