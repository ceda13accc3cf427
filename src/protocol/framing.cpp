#include "protocol/framing.hpp"

#include <fmt/core.h>

#include <cstring>
#include <utility>

#include "base/text.hpp"
#include "base/units.hpp"

namespace procpool::protocol {
namespace {

constexpr std::size_t prefix_size = 4;

std::string with_nonce(std::string_view text, std::string_view nonce) {
    return expand(text, {{nonce_placeholder, nonce}});
}

}  // namespace

bool Framing::has_nonce() const { return contains(suffix, nonce_placeholder); }

Outcome Framing::check(std::string_view request) const {
    if (request.size() > max_request) {
        return Problem{fmt::format("the request has {} bytes, over --max-request {}",
                                   request.size(), format_size(max_request))};
    }
    if (delimited() && suffix.empty() && request.find(delimiter()) != std::string_view::npos) {
        return Problem{fmt::format(
            "the request contains a {}, which ends a request under --framing {}; escape it, or "
            "use another framing",
            kind == Kind::nul ? "NUL" : "newline", name())};
    }
    return {};
}

FramedRequest::FramedRequest(const Framing& framing, std::string request, std::string_view nonce)
    : size_(request.size()), bytes_(std::move(request)) {
    if (framing.kind == Framing::Kind::length) {
        start_ = prefix_size;
        bytes_.insert(0, prefix_size, '\0');
        for (std::size_t i = 0; i < prefix_size; ++i) {
            bytes_[i] = static_cast<char>(size_ >> (8 * (prefix_size - 1 - i)));
        }
    } else if (!framing.suffix.empty()) {
        bytes_ += with_nonce(framing.suffix, nonce);
    } else if (framing.delimited()) {
        bytes_ += framing.delimiter();
    }
}

std::string FramedRequest::unwrap() && {
    bytes_.erase(0, start_).resize(size_);
    return std::move(bytes_);
}

ReplyCollector::ReplyCollector(const Framing& framing, std::string_view nonce)
    : framing_(&framing), last_line_(framing.last_line) {
    if (last_line_ && contains(framing.until_line, nonce_placeholder)) {
        last_line_ = *Regex::compile(with_nonce(framing.until_line, nonce));
    } else if (!framing.until.empty()) {
        marker_ = with_nonce(framing.until, nonce);
    } else {
        marker_ = framing.delimiter();
    }
}

ReplyCollector::Step ReplyCollector::feed(std::string_view& input) {
    if (last_line_) return feed_until_line(input);
    if (framing_->delimited()) return feed_until_marker(input);
    if (framing_->kind == Framing::Kind::length) return feed_counted(input);
    bytes_ += std::exchange(input, {});
    return bytes_.size() > framing_->max_reply ? Step::too_large : Step::more;
}

std::string ReplyCollector::take() {
    line_start_ = 0;
    announced_.reset();
    return std::exchange(bytes_, {});
}

ReplyCollector::Step ReplyCollector::feed_until_marker(std::string_view& input) {
    const std::size_t before = bytes_.size();
    const std::size_t from = before - std::min(before, marker_.size() - 1);
    bytes_ += input;
    // Unlike string::find, memmem is linear whatever the reply holds.
    const void* found =
        ::memmem(bytes_.data() + from, bytes_.size() - from, marker_.data(), marker_.size());
    if (found == nullptr) {
        input = {};
        return bytes_.size() >= framing_->max_reply + marker_.size() ? Step::too_large : Step::more;
    }
    const auto size = static_cast<std::size_t>(static_cast<const char*>(found) - bytes_.data());
    input.remove_prefix(size + marker_.size() - before);
    bytes_.resize(size);
    return size > framing_->max_reply ? Step::too_large : Step::complete;
}

ReplyCollector::Step ReplyCollector::feed_until_line(std::string_view& input) {
    while (!input.empty()) {
        fill(input, bytes_.size() + std::min(input.find('\n'), input.size() - 1) + 1);
        if (bytes_.size() > framing_->max_reply) return Step::too_large;
        if (!bytes_.ends_with('\n')) break;
        const std::string_view line = std::string_view(bytes_).substr(line_start_);
        if (last_line_->matches(chomp(line))) return Step::complete;
        line_start_ = bytes_.size();
    }
    return Step::more;
}

ReplyCollector::Step ReplyCollector::feed_counted(std::string_view& input) {
    if (!announced_) {
        fill(input, prefix_size);
        if (bytes_.size() < prefix_size) return Step::more;
        std::size_t size = 0;
        for (const char byte : bytes_) size = size << 8U | static_cast<unsigned char>(byte);
        if (size > framing_->max_reply) return Step::too_large;
        announced_ = size;
        bytes_.clear();
    }
    fill(input, *announced_);
    return bytes_.size() == *announced_ ? Step::complete : Step::more;
}

// Moves input to the reply until that has `size` bytes.
void ReplyCollector::fill(std::string_view& input, std::size_t size) {
    const std::string_view part = input.substr(0, size - bytes_.size());
    bytes_ += part;
    input.remove_prefix(part.size());
}

}  // namespace procpool::protocol
