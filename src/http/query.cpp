#include "http/query.hpp"

#include <algorithm>
#include <charconv>

#include "base/text.hpp"
#include "base/units.hpp"
#include "lending/options.hpp"

namespace procpool::http {
namespace {

using Kind = pool::Patience::Kind;

Result<std::string> decode(std::string_view text) {
    std::string out;
    for (std::size_t i = 0; i < text.size(); ++i) {
        if (text[i] != '%') {
            out += text[i] == '+' ? ' ' : text[i];
            continue;
        }
        const std::string_view digits = text.substr(i + 1, 2);
        unsigned char byte = 0;
        const char* end = std::from_chars(digits.begin(), digits.end(), byte, 16).ptr;
        if (end - digits.begin() != 2) return Problem{"% needs two hex digits; write it as %25"};
        out += static_cast<char>(byte);
        i += 2;
    }
    return out;
}

Outcome set_patience(pool::Checkout& checkout, pool::Patience patience) {
    if (checkout.patience.kind != Kind::usual) return Problem{"give wait or nowait, not both"};
    checkout.patience = patience;
    return {};
}

Outcome apply(lending::CallOptions& options, std::string_view name, std::string_view value) {
    pool::Checkout& checkout = options.checkout;
    if (name == "key") {
        checkout.key = lending::hash_key(value);
    } else if (name == "priority") {
        const auto priority = lending::parse_priority(value);
        if (!priority) return priority.problem();
        checkout.priority = *priority;
    } else if (name == "nowait") {
        if (value.empty() || value == "1" || same_word(value, "true")) {
            return set_patience(checkout, {Kind::none});
        }
        if (value != "0" && !same_word(value, "false")) {
            return Problem{quote(value) + " is not true or false"};
        }
    } else {
        const auto limit = parse_duration(value);
        if (!limit) return limit.problem();
        if (name == "wait") return set_patience(checkout, {Kind::named, *limit});
        if (*limit < 1ms) return Problem{"the least is 1ms; for no limit, write forever"};
        options.timeout = *limit;
    }
    return {};
}

}  // namespace

Result<lending::CallOptions> parse_query(std::string_view query) {
    lending::CallOptions options;
    if (query.empty()) return options;
    std::vector<std::string_view> unused{"wait", "nowait", "timeout", "key", "priority"};
    for (const std::string_view pair : split(query, '&')) {
        if (pair.empty()) continue;
        const std::string_view name = pair.substr(0, pair.find('='));
        if (std::erase(unused, name) == 0) {
            return Problem{quote(name) + " is unknown, or given twice; the query takes wait, " +
                           "nowait, timeout, key and priority"};
        }
        const auto value = decode(pair.substr(std::min(pair.size(), name.size() + 1)));
        const Outcome applied = value ? apply(options, name, *value) : value.problem();
        if (!applied) return applied.problem().within(std::string(name));
    }
    return options;
}

}  // namespace procpool::http
