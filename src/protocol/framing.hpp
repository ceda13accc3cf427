#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "base/regex.hpp"
#include "base/result.hpp"

namespace procpool::protocol {

constexpr std::string_view nonce_placeholder = "%{nonce}";
constexpr std::string_view status_placeholder = "%{status}";

// Takes the nonce's place in `Framing::last_line`, so that one compiled expression serves every
// request. It has as many digits as a real nonce.
constexpr std::string_view stand_in_nonce = "905718264309182736";

// How requests and replies are told apart on a worker's stdin and stdout.
struct Framing {
    enum class Kind { line, nul, length, eof, tagged };

    Kind kind = Kind::line;
    std::string suffix{};  // Empty: the kind's own delimiter.
    std::string until{};
    std::string until_line{};
    std::optional<Regex> last_line{};  // `until_line` compiled, with `stand_in_nonce`.
    std::optional<Regex> fail_reply{};
    std::size_t max_request = 0;
    std::size_t max_reply = 0;

    [[nodiscard]] std::string_view name() const {
        return std::array{"line", "nul", "length", "eof", "tagged"}.at(
            static_cast<std::size_t>(kind));
    }
    [[nodiscard]] bool delimited() const { return kind == Kind::line || kind == Kind::nul; }
    [[nodiscard]] bool tagged() const { return kind == Kind::tagged; }
    [[nodiscard]] bool marked() const { return !until.empty() || last_line; }
    [[nodiscard]] bool has_nonce() const;
    // Whether a reply shows which request it is to, so that no stray line can pass for one.
    [[nodiscard]] bool identifies_replies() const;
    [[nodiscard]] char delimiter() const { return kind == Kind::nul ? '\0' : '\n'; }

    // Refuses a request that the worker would take for more than one, or that is too large.
    [[nodiscard]] Outcome check(std::string_view request) const;
    // Whether some programs would still take it for more than one: Node and Java end a line at CR.
    [[nodiscard]] bool may_split(std::string_view request) const;

    // What is written before a request and after it, in every framing but `tagged`.
    [[nodiscard]] std::string before(std::string_view request) const;
    [[nodiscard]] std::string after(std::string_view nonce) const;
    // Why a reply is a failure by --fail-reply, in words that follow "worker 123 ".
    [[nodiscard]] std::optional<std::string> find_failure(std::string_view reply) const;
};

// For a loop worker. Finds the end of one reply, however its bytes are split, in time
// linear in its size.
class ReplyCollector {
public:
    enum class Step { more, complete, too_large };

    // The framing must outlive this.
    ReplyCollector(const Framing& framing, std::string_view nonce);

    // What follows a complete reply is left in `input`.
    Step feed(std::string_view& input);

    // The reply, or as much as has come.
    [[nodiscard]] const std::string& bytes() const { return bytes_; }
    // Why a complete reply is a failure, by its %{status} or --fail-reply, in words that follow
    // "worker 123 ". Ask before `take`.
    [[nodiscard]] std::optional<std::string> failure() const;
    // After `too_large`, in the same words. `rest` is what `feed` left.
    [[nodiscard]] std::string explain_excess(std::string_view rest) const;
    // Leaves this ready for another reply to the same request.
    std::string take();

private:
    [[nodiscard]] std::size_t longest_marker() const;
    std::optional<std::size_t> marker_size_at(std::size_t start);
    [[nodiscard]] bool is_last_line(std::string_view line) const;
    Step feed_until_marker(std::string_view& input);
    Step feed_until_line(std::string_view& input);
    Step feed_counted(std::string_view& input);
    void fill(std::string_view& input, std::size_t size);

    const Framing* framing_;
    std::string marker_;        // Up to its %{status}, if it has one.
    std::string after_status_;  // Empty if it has none.
    std::string status_;
    std::string nonce_;  // Empty unless the last line has it.
    std::string bytes_;
    std::size_t line_start_ = 0;
    std::optional<std::size_t> announced_;
};

}  // namespace procpool::protocol
