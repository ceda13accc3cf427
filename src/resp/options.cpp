#include "resp/options.hpp"

#include "base/text.hpp"
#include "base/units.hpp"
#include "lending/options.hpp"

namespace procpool::resp {
namespace {

using Kind = pool::Patience::Kind;

Result<Duration> parse_limit(std::string_view word, std::uint64_t least) {
    if (same_word(word, "FOREVER")) return forever;
    const auto milliseconds = parse_count(word, least, 1'000'000'000'000);
    if (!milliseconds) return milliseconds.problem();
    return Duration(std::chrono::milliseconds(*milliseconds));
}

}  // namespace

Result<lending::CallOptions> parse_options(std::span<const std::string> words, Allowed allowed) {
    lending::CallOptions options;
    pool::Checkout& checkout = options.checkout;
    for (std::size_t i = 0; i < words.size(); ++i) {
        const std::string& name = words[i];
        const auto value = [&] { return ++i < words.size() ? words[i] : std::string_view(); };
        const bool may_wait = allowed.checkout && checkout.patience.kind == Kind::usual;
        if (may_wait && same_word(name, "NOWAIT")) {
            checkout.patience = {Kind::none};
        } else if (may_wait && same_word(name, "WAIT")) {
            const auto limit = parse_limit(value(), 0);
            if (!limit) return limit.problem().within("WAIT");
            checkout.patience = {Kind::named, *limit};
        } else if (allowed.timeout && !options.timeout && same_word(name, "TIMEOUT")) {
            const auto limit = parse_limit(value(), 1);
            if (!limit) return limit.problem().within("TIMEOUT");
            options.timeout = *limit;
        } else if (allowed.checkout && allowed.timeout && same_word(name, "HOLD")) {
            options.held = true;
        } else if (allowed.checkout && !checkout.key && same_word(name, "KEY")) {
            if (i + 1 == words.size()) return Problem{"KEY needs its text"};
            checkout.key = lending::hash_key(value());
        } else if (allowed.checkout && same_word(name, "PRIORITY")) {
            const auto priority = lending::parse_priority(value());
            if (!priority) return priority.problem().within("PRIORITY");
            checkout.priority = *priority;
        } else {
            return Problem{quote(name) + " is not an option here; quote a request with spaces"};
        }
    }
    return options;
}

}  // namespace procpool::resp
