#include "http/query.hpp"

#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "base/units.hpp"
#include "http/percent.hpp"
#include "lending/options.hpp"

namespace procpool::http {
namespace {

using Kind = pool::Patience::Kind;

Result<std::string> decode(std::string_view text) {
    std::string spaced(text);
    std::ranges::replace(spaced, '+', ' ');
    return percent_decode(spaced);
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
        if (*limit < 1ms) return Problem{"the least is 1ms"};
        options.timeout = *limit;
    }
    return {};
}

}  // namespace

Result<lending::CallOptions> parse_query(std::string_view query) {
    lending::CallOptions options;
    if (query.empty()) return options;
    constexpr std::array<std::string_view, 5> reserved{"wait", "nowait", "timeout", "key",
                                                       "priority"};
    std::array<bool, reserved.size()> given{};
    options.about.advice = "; the query takes wait, nowait, timeout, key and priority";
    for (const std::string_view pair : split(query, '&')) {
        if (pair.empty()) continue;
        const std::string_view spelled = pair.substr(0, pair.find('='));
        const auto name = decode(spelled);
        const auto value = decode(pair.substr(std::min(pair.size(), spelled.size() + 1)));
        if (!name || !value) return (name ? value : name).problem().within(quote(spelled));
        const auto* option = std::ranges::find(reserved, *name);
        if (option == reserved.end()) {
            const Outcome added = options.about.parameters.add(*name, *value);
            if (!added) return added.problem();
        } else if (std::exchange(given.at(option - reserved.begin()), true)) {
            return Problem{quote(*name) + " is given twice"};
        } else if (const Outcome applied = apply(options, *name, *value); !applied) {
            return applied.problem().within(*name);
        }
    }
    return options;
}

}  // namespace procpool::http
