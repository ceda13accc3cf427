#include "lending/options.hpp"

#include "base/text.hpp"

namespace procpool::lending {

Result<pool::Priority> parse_priority(std::string_view word) {
    if (same_word(word, "high")) return pool::Priority::high;
    if (same_word(word, "normal")) return pool::Priority::normal;
    if (same_word(word, "low")) return pool::Priority::low;
    return Problem{quote(word) + " is not high, normal or low"};
}

std::uint64_t hash_key(std::string_view key) { return std::hash<std::string_view>()(key); }

}  // namespace procpool::lending
