#include "base/regex_shape.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <vector>

#include "base/text.hpp"
#include "base/units.hpp"

namespace procpool {
namespace {

// regcomp recurses into groups, writes out counted repeats, and for choices in a row needs stack
// by their number and memory by its square. These keep it within a thread's stack of 2M.
constexpr std::size_t deepest = 1000;
constexpr std::size_t most_items = 100'000;
constexpr std::size_t most_choices = 5000;

constexpr std::size_t npos = std::string_view::npos;

struct Cost {
    std::size_t items = 0;
    std::size_t choices = 0;  // Groups, alternatives, and items that may be left out.
};

// In `[]a]` and `[[:alpha:]]`, the first `]` is not the end.
std::size_t bracket_size(std::string_view text) {
    const std::size_t first = text.starts_with("[^") ? 2 : 1;
    for (std::size_t at = first; at < text.size(); ++at) {
        if (text[at] == ']' && at > first) return at + 1;
        const std::string_view two = text.substr(at, 2);
        if (two != "[:" && two != "[." && two != "[=") continue;
        const std::size_t end = text.find(std::string{two[1], ']'}, at + 2);
        if (end == npos) break;
        at = end + 1;
    }
    return text.size();
}

std::string_view first_token(std::string_view text) {
    if (text[0] == '\\') return text.substr(0, 2);
    if (text[0] == '[') return text.substr(0, bracket_size(text));
    if (text[0] == '{') return text.substr(0, std::min(text.find('}'), text.size()) + 1);
    return text.substr(0, 1);
}

std::size_t count_in(std::string_view digits) {
    const auto count = parse_count(digits, 0, most_items);
    return count ? *count : 0;
}

class Scanner {
public:
    void take(std::string_view token) {
        const bool unpaired = token == ")" && groups_.empty();
        if (shape_.nestable.empty()) shape_.anchored = token == "^";
        shape_.nestable += unpaired ? "\\)" : token;
        if (token == "(") {
            groups_.push_back(total_);
        } else if (token == ")" && !unpaired) {
            before_atom_ = groups_.back();
            groups_.pop_back();
            ++total_.choices;
        } else if (token == "|") {
            shape_.anchored = shape_.anchored && !groups_.empty();
            ++total_.choices;
        } else if (token == "*" || token == "+" || token == "?") {
            repeat(token == "+" ? 1 : 0, token == "?" ? 1 : npos);
        } else if (token[0] == '{') {
            take_counts(token.substr(1, token.size() - 2));
        } else {
            take_atom(token);
        }
    }

    [[nodiscard]] Outcome check_limits() const {
        if (groups_.size() > deepest) {
            return Problem{fmt::format("its groups are nested more than {} deep", deepest)};
        }
        if (total_.items <= most_items && total_.choices <= most_choices) return {};
        const bool items = total_.items > most_items;
        return Problem{fmt::format("with its repeats written out, it has more than {} {}",
                                   items ? most_items : most_choices,
                                   items ? "characters" : "groups, alternatives and options")};
    }

    RegexShape finish() && { return std::move(shape_); }

private:
    void take_atom(std::string_view token) {
        before_atom_ = total_;
        ++total_.items;
        const bool escape = token[0] == '\\' && token.size() == 2;
        const char last = token.back();
        // To regcomp, an anchor is one more step that takes no text.
        if (contains(escape ? "bB<>`'" : "^$", {&last, 1})) ++total_.choices;
        if (!escape) return;
        if (last >= '1' && last <= '9') shape_.has_back_reference = true;
        const bool letter = std::isalpha(static_cast<unsigned char>(last)) != 0;
        if (letter && !contains("bBsSwW", {&last, 1}) && shape_.idle_escape == 0) {
            shape_.idle_escape = last;
        }
    }

    void take_counts(std::string_view counts) {
        const auto ends = split(counts, ',');
        const std::size_t least = count_in(ends.front());
        const std::size_t most = ends.back().empty() ? npos : count_in(ends.back());
        const std::size_t width = total_.items - before_atom_.items;
        shape_.counted += width * (most == npos ? least : most);
        repeat(least, most);
    }

    // regcomp makes `a{2,4}` into `aa(a?a)?`, and `a{2,}` into `aaa*`.
    void repeat(std::size_t least, std::size_t most) {
        if (most == npos) shape_.endless = true;
        const std::size_t copies = most == npos ? least + 1 : std::max({least, most, size_t{1}});
        total_.items += (total_.items - before_atom_.items) * (copies - 1);
        total_.choices += (total_.choices - before_atom_.choices) * (copies - 1) + copies - least;
    }

    RegexShape shape_;
    Cost total_;
    Cost before_atom_;          // The total before the item or group that a repeat would apply to.
    std::vector<Cost> groups_;  // The total before each group that is open.
};

}  // namespace

Result<RegexShape> shape_of(std::string_view pattern) {
    Scanner scanner;
    // regcomp stops at a NUL.
    for (std::string_view rest = pattern.substr(0, pattern.find('\0')); !rest.empty();) {
        const std::string_view token = first_token(rest);
        rest.remove_prefix(token.size());
        scanner.take(token);
        if (const auto fits = scanner.check_limits(); !fits) {
            return fits.problem().within(quote(pattern) + " is too large");
        }
    }
    return std::move(scanner).finish();
}

}  // namespace procpool
