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

void Exchange::clear() {
    calls_.clear();
    replies_.clear();
    collector_.reset();
    total_ = written_ = writing_ = taken_ = 0;
}

// ---- Requests

std::size_t Exchange::unwritten(std::span<std::string_view> pieces) const {
    const std::size_t count = std::min(pieces.size(), calls_.size() - writing_);
    for (std::size_t i = 0; i < count; ++i) pieces[i] = calls_[writing_ + i].request.bytes();
    if (count > 0) pieces[0].remove_prefix(written_ - calls_[writing_].start);
    return count;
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
        if (written_ <= call.start + left_in_pipe)
            unread.push_back(std::move(call.request).unwrap());
    }
    return unread;
}

// ---- Replies

Exchange::Step Exchange::feed(std::string_view& input) {
    using Collected = protocol::ReplyCollector::Step;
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

void Exchange::end_reply() {
    if (!collector_) collector_.emplace(framing_, current().nonce);
    last_nonce_ = current().nonce;
    auto failure = collector_->failure();
    replies_.push_back({collector_->take(), std::move(failure)});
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

bool Exchange::replies_are_certain() const {
    return contains(framing_.until, protocol::nonce_placeholder) ||
           contains(framing_.until_line, protocol::nonce_placeholder);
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
