#include "resp/options.hpp"

#include "base/text.hpp"
#include "base/units.hpp"
#include "lending/options.hpp"

namespace procpool::resp {

Result<Duration> parse_limit(std::string_view word, std::uint64_t least) {
    if (same_word(word, "FOREVER")) return forever;
    const auto milliseconds = parse_count(word, least, 1'000'000'000'000);
    if (!milliseconds) return milliseconds.problem();
    return Duration(std::chrono::milliseconds(*milliseconds));
}

namespace {

using Kind = pool::Patience::Kind;

// Takes the option that `words` begin with, if it is about the call. Returns how many words that
// was.
Result<std::size_t> take_about(lending::About& about, std::span<const std::string> words) {
    if (about.id.empty() && same_word(words[0], "ID")) {
        about.id = words.size() > 1 ? words[1] : "";
        if (const Outcome fit = lending::check_id(about.id); !fit) return fit.problem();
        return 2;
    }
    const bool offered = same_word(words[0], "OFFER");
    if (!offered && !same_word(words[0], "PARAM")) return 0;
    if (words.size() < 3) return Problem{words[0] + " needs a name and a value"};
    if (const Outcome fit = about.parameters.add(words[1], words[2], offered); !fit) {
        return fit.problem();
    }
    return 3;
}

// The same for any other.
Result<std::size_t> take_term(Options& options, std::span<const std::string> words,
                              Allowed allowed) {
    pool::Checkout& checkout = options.checkout;
    const std::string& name = words[0];
    const std::string_view value = words.size() > 1 ? words[1] : std::string_view();
    const bool may_wait = allowed.checkout && checkout.patience.kind == Kind::usual;
    if (may_wait && same_word(name, "NOWAIT")) {
        checkout.patience = {Kind::none};
        return 1;
    }
    if (allowed.checkout && !allowed.request && same_word(name, "KEEP")) {
        options.keeps_lease = true;
        return 1;
    }
    // It asks for what every call gets.
    if (allowed.checkout && allowed.request && same_word(name, "HOLD")) return 1;
    if (may_wait && same_word(name, "WAIT")) {
        const auto limit = parse_limit(value, 0);
        if (!limit) return limit.problem().within("WAIT");
        checkout.patience = {Kind::named, *limit};
    } else if (allowed.request && !options.timeout && same_word(name, "TIMEOUT")) {
        const auto limit = parse_limit(value, 1);
        if (!limit) return limit.problem().within("TIMEOUT");
        options.timeout = *limit;
    } else if (allowed.checkout && !checkout.key && same_word(name, "KEY")) {
        if (words.size() == 1) return Problem{"KEY needs its text"};
        checkout.key = lending::hash_key(value);
    } else if (allowed.checkout && allowed.request && !options.once && same_word(name, "ONCE")) {
        if (words.size() == 1) return Problem{"ONCE needs its key"};
        options.once = value;
    } else if (allowed.request && options.data.empty() && same_word(name, "DATA")) {
        if (value != "json" && value != "text" && value != "bytes" && value != "none") {
            return Problem{"DATA is json, text, bytes or none"};
        }
        options.data = value;
    } else if (allowed.checkout && same_word(name, "PRIORITY")) {
        const auto priority = lending::parse_priority(value);
        if (!priority) return priority.problem().within("PRIORITY");
        checkout.priority = *priority;
    } else {
        return Problem{quote(name) + " is not an option here; quote a request with spaces"};
    }
    return 2;
}

}  // namespace

Result<Options, Failure> parse_options(std::span<const std::string> words, Allowed allowed) {
    Options options;
    while (!words.empty()) {
        auto taken = allowed.request ? take_about(options.about, words) : 0;
        if (!taken) return Failure::from(Code::bad_request, taken.problem());
        if (*taken == 0) taken = take_term(options, words, allowed);
        if (!taken) return Failure::from(Code::other, taken.problem());
        words = words.subspan(*taken);
    }
    return options;
}

}  // namespace procpool::resp
