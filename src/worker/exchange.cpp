#include "worker/exchange.hpp"

#include <fmt/format.h>

#include "base/text.hpp"
#include "base/units.hpp"

namespace procpool::worker {

void Exchange::add(Request request, std::string nonce) {
    protocol::FramedRequest framed(framing_, std::move(request.bytes), nonce);
    const std::size_t start = std::exchange(total_, total_ + framed.bytes().size());
    calls_.push_back(
        {std::move(framed), std::move(nonce), request.timeout, request.streams, start});
}

void Exchange::seal() {
    if (!framing_.tagged() || calls_.size() < 2 || !header_.empty()) return;
    header_ = protocol::batch_header(calls_.size());
    total_ += header_.size();
    for (Call& call : calls_) call.start += header_.size();
}

void Exchange::clear() {
    header_.clear();
    parts_.clear();
    calls_.clear();
    replies_.clear();
    collector_.reset();
    total_ = written_ = writing_ = taken_ = 0;
}

// ---- Requests

std::span<const std::string_view> Exchange::unwritten(std::size_t most) {
    pieces_.clear();
    if (written_ < header_.size()) pieces_.push_back(std::string_view(header_).substr(written_));
    for (std::size_t i = writing_; i < calls_.size() && pieces_.size() < most; ++i) {
        const Call& call = calls_[i];
        pieces_.push_back(call.request.bytes().substr(std::max(written_, call.start) - call.start));
    }
    return pieces_;
}

void Exchange::wrote(std::size_t count) {
    written_ += count;
    while (writing_ < calls_.size() &&
           written_ >= calls_[writing_].start + calls_[writing_].request.bytes().size()) {
        ++writing_;
    }
}

bool Exchange::answered_unread(std::size_t left_in_pipe) const {
    return !replies_.empty() && written_ <= calls_[answered() - 1].start + left_in_pipe;
}

std::vector<std::string> Exchange::take_unread(std::size_t left_in_pipe) {
    std::vector<std::string> unread;
    for (Call& call : std::span(calls_).subspan(taken_)) {
        if (written_ <= call.start + left_in_pipe) {
            unread.push_back(std::move(call.request).unwrap());
        }
    }
    return unread;
}

// ---- Replies

Exchange::Step Exchange::feed(std::string_view& input) {
    using Collected = protocol::ReplyCollector::Step;
    if (framing_.tagged()) return feed_tagged(input);
    if (framing_.kind == protocol::Framing::Kind::eof && current().streams) {
        parts_ = std::exchange(input, {});
        return Step::part;
    }
    if (!collector_) collector_.emplace(framing_, current().nonce);
    const Collected step = collector_->feed(input);
    if (step == Collected::more) return Step::more;
    if (step == Collected::too_large) {
        const std::string& start = collector_->bytes();
        const bool bad_prefix = framing_.kind == protocol::Framing::Kind::length;
        return complain(fmt::format("{} more than --max-reply {}: {}",
                                    bad_prefix ? "announced a reply of" : "replied with",
                                    format_size(framing_.max_reply),
                                    quote(bad_prefix ? start + std::string(input) : start)));
    }
    if (!last_nonce_.empty() && contains(collector_->bytes(), last_nonce_) &&
        last_nonce_ != current().nonce) {
        return complain("gave more than one reply to the request before");
    }
    end_reply();
    return Step::reply;
}

Exchange::Step Exchange::feed_tagged(std::string_view& input) {
    using Tag = protocol::TaggedReader::Step;
    const Tag tag = tags_.feed(input, framing_.max_reply - parts_.size());
    if (tag == Tag::more) return Step::more;
    std::string bytes = tags_.take();
    if (tag == Tag::too_large) {
        return complain(fmt::format("announced a reply of more than --max-reply {}: {}",
                                    format_size(framing_.max_reply), quote(bytes)));
    }
    if (tag == Tag::malformed || tag == Tag::ready) {
        return complain(fmt::format("wrote {} to descriptor 4, where part, reply or error was due",
                                    quote(tag == Tag::ready ? "ready\n" : bytes)));
    }
    const bool streams = current().streams;
    if (tag == Tag::error) {
        parts_.clear();
        replies_.push_back({{}, std::move(bytes), streams});
        return Step::reply;
    }
    parts_.empty() ? parts_ = std::move(bytes) : parts_ += bytes;
    if (tag == Tag::part) return streams && !parts_.empty() ? Step::part : Step::more;
    replies_.push_back({take_part(), std::nullopt, streams});
    return Step::reply;
}

void Exchange::end_reply() {
    if (!collector_) collector_.emplace(framing_, current().nonce);
    last_nonce_ = current().nonce;
    auto failure = collector_->failure();
    replies_.push_back({collector_->take(), std::move(failure), current().streams});
    collector_.reset();
}

std::string Exchange::retract_reply() {
    std::string text = std::move(replies_.back().text);
    replies_.pop_back();
    return text;
}

std::string_view Exchange::partial_reply() const {
    return collector_ ? collector_->bytes() : std::string_view();
}

void Exchange::take_replies(std::vector<Reply>& replies) {
    replies.clear();
    replies.swap(replies_);
    taken_ += replies.size();
    if (!*this) clear();
}

Exchange::Step Exchange::complain(std::string complaint) {
    complaint_ = std::move(complaint);
    return Step::bad;
}

}  // namespace procpool::worker
