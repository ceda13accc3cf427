#include "protocol/framing.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <tuple>
#include <utility>

#include "base/growth.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

namespace procpool::protocol {
namespace {

constexpr std::size_t prefix_size = 4;
constexpr std::size_t longest_status = 20;  // Any 64-bit integer, with its sign.

std::string with_nonce(std::string_view text, std::string_view nonce) {
    return expand(text, {{nonce_placeholder, nonce}});
}

// The integer that the text begins with. Empty if there is none.
std::string_view leading_integer(std::string_view text) {
    text = text.substr(0, longest_status);
    const std::size_t sign = text.starts_with('-') ? 1 : 0;
    const std::size_t end = std::min(text.find_first_not_of("0123456789", sign), text.size());
    return text.substr(0, end > sign ? end : 0);
}

// The text with each `a` turned into `b`, and each `b` into `a`.
std::string with_swapped(std::string_view text, std::string_view a, std::string_view b) {
    std::string out;
    std::size_t done = 0;
    std::size_t next_a = text.find(a);
    std::size_t next_b = text.find(b);
    while (std::min(next_a, next_b) != std::string_view::npos) {
        const auto [at, found, other] =
            next_a < next_b ? std::tuple(next_a, a, b) : std::tuple(next_b, b, a);
        out.append(text.substr(done, at - done)).append(other);
        done = at + found.size();
        if (next_a < done) next_a = text.find(a, done);
        if (next_b < done) next_b = text.find(b, done);
    }
    return out.append(text.substr(done));
}

std::optional<std::string_view> matching_line(const Regex& regex, std::string_view text) {
    while (!text.empty()) {
        const std::string_view line = first_line_with_end(text);
        if (regex.matches(chomp(line))) return chomp(line);
        text.remove_prefix(line.size());
    }
    return std::nullopt;
}

}  // namespace

bool Framing::has_nonce() const { return contains(suffix, nonce_placeholder); }

bool Framing::identifies_replies() const {
    return tagged() || contains(until, nonce_placeholder) ||
           contains(until_line, nonce_placeholder);
}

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

bool Framing::may_split(std::string_view request) const {
    if (kind != Kind::line || identifies_replies()) return false;
    // With the newline that follows it, a last CR ends just the one line.
    if (suffix.empty() && request.ends_with('\r')) request.remove_suffix(1);
    return contains(request, "\r") || contains(request, "\u2028") || contains(request, "\u2029");
}

std::string Framing::before(std::string_view request) const {
    std::string prefix(kind == Kind::length ? prefix_size : 0, '\0');
    for (std::size_t i = 0; i < prefix.size(); ++i) {
        prefix[i] = static_cast<char>(request.size() >> (8 * (prefix_size - 1 - i)));
    }
    return prefix;
}

std::string Framing::after(std::string_view nonce) const {
    if (!suffix.empty()) return with_nonce(suffix, nonce);
    return delimited() ? std::string{delimiter()} : "";
}

std::optional<std::string> Framing::find_failure(std::string_view reply) const {
    if (!fail_reply) return std::nullopt;
    // An empty reply is one empty line.
    const auto line = matching_line(*fail_reply, reply.empty() ? "\n" : reply);
    if (!line) return std::nullopt;
    const bool whole = line->size() == chomp(reply).size();
    return fmt::format("replied {}, which matches --fail-reply{}", quote(*line),
                       whole ? "" : ", in " + quote(chomp(reply)));
}

ReplyCollector::ReplyCollector(const Framing& framing, std::string_view nonce)
    : framing_(&framing) {
    if (framing.last_line) {
        if (contains(framing.until_line, nonce_placeholder)) nonce_ = nonce;
    } else if (framing.until.empty()) {
        marker_ = framing.delimiter();
    } else {
        marker_ = with_nonce(framing.until, nonce);
        if (const std::size_t at = marker_.find(status_placeholder); at != std::string::npos) {
            after_status_ = marker_.substr(at + status_placeholder.size());
            marker_.resize(at);
        }
    }
}

ReplyCollector::Step ReplyCollector::feed(std::string_view& input) {
    if (framing_->last_line) return feed_until_line(input);
    return framing_->delimited() ? feed_until_marker(input) : feed_counted(input);
}

std::optional<std::string> ReplyCollector::failure() const {
    if (status_.find_first_not_of("-0") != std::string::npos) {
        return fmt::format("replied with status {}{}", status_,
                           bytes_.empty() ? "" : ": " + quote(chomp(bytes_)));
    }
    return framing_->find_failure(bytes_);
}

std::string ReplyCollector::explain_excess(std::string_view rest) const {
    const bool bad_prefix = framing_->kind == Framing::Kind::length;
    return fmt::format(
        "{} more than --max-reply {}: {}", bad_prefix ? "announced a reply of" : "replied with",
        format_size(framing_->max_reply), quote(bad_prefix ? bytes_ + std::string(rest) : bytes_));
}

std::string ReplyCollector::take() {
    line_start_ = 0;
    announced_.reset();
    status_.clear();
    return std::exchange(bytes_, {});
}

std::size_t ReplyCollector::longest_marker() const {
    return marker_.size() + (after_status_.empty() ? 0 : longest_status + after_status_.size());
}

// `marker_` stands at `start`. If the rest of the marker follows it, this notes the status.
std::optional<std::size_t> ReplyCollector::marker_size_at(std::size_t start) {
    if (after_status_.empty()) return marker_.size();
    const std::string_view rest = std::string_view(bytes_).substr(start + marker_.size());
    const std::string_view status = leading_integer(rest);
    if (status.empty() || !rest.substr(status.size()).starts_with(after_status_)) {
        return std::nullopt;
    }
    status_ = status;
    return marker_.size() + status.size() + after_status_.size();
}

ReplyCollector::Step ReplyCollector::feed_until_marker(std::string_view& input) {
    const std::size_t before = bytes_.size();
    std::size_t from = before - std::min(before, longest_marker() - 1);
    // The other replies of a batch may follow, and must not be copied along with each.
    const void* next = after_status_.empty()
                           ? ::memmem(input.data(), input.size(), marker_.data(), marker_.size())
                           : nullptr;
    bytes_ += next == nullptr
                  ? input
                  : std::string_view(input.data(), static_cast<const char*>(next) + marker_.size());
    // Unlike string::find, memmem is linear whatever the reply holds.
    while (const void* found = ::memmem(bytes_.data() + from, bytes_.size() - from, marker_.data(),
                                        marker_.size())) {
        const auto size = static_cast<std::size_t>(static_cast<const char*>(found) - bytes_.data());
        if (const auto marker_size = marker_size_at(size)) {
            input.remove_prefix(size + *marker_size - before);
            bytes_.resize(size);
            return size > framing_->max_reply ? Step::too_large : Step::complete;
        }
        from = size + 1;
    }
    input = {};
    return bytes_.size() >= framing_->max_reply + longest_marker() ? Step::too_large : Step::more;
}

// The swap is both ways, so that a line with the stand-in cannot pass for one with the nonce.
bool ReplyCollector::is_last_line(std::string_view line) const {
    const std::optional<Regex>& last_line = framing_->last_line;
    if (!last_line) return false;
    if (nonce_.empty()) return last_line->matches(line);
    return last_line->matches(with_swapped(line, nonce_, stand_in_nonce));
}

ReplyCollector::Step ReplyCollector::feed_until_line(std::string_view& input) {
    while (!input.empty()) {
        fill(input, bytes_.size() + first_line_with_end(input).size());
        if (bytes_.size() > framing_->max_reply) return Step::too_large;
        if (!bytes_.ends_with('\n')) break;
        const std::string_view line = std::string_view(bytes_).substr(line_start_);
        if (is_last_line(chomp(line))) return Step::complete;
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
    append_toward(bytes_, part, announced_.value_or(0));
    input.remove_prefix(part.size());
}

}  // namespace procpool::protocol
