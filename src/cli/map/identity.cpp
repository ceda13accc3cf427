#include "cli/map/identity.hpp"

#include "base/text.hpp"
#include "cli/map/digest.hpp"

namespace procpool::cli {
namespace {

// In 1.1.0 the preset sqlite3 had the whole text of its program in its command.
std::string respelled(std::string_view identity) {
    constexpr std::size_t old_length = 1174;
    constexpr std::string_view old_digest = "429b4900e933e285203c5315607cc397";
    if (digest_of(identity.substr(0, old_length)) != old_digest) return std::string(identity);
    return std::string("program 'perl' '%{dir}/sqlite3.pl'").append(identity.substr(old_length));
}

}  // namespace

bool same_source(std::string_view one, std::string_view other) {
    return respelled(one) == respelled(other);
}

}  // namespace procpool::cli
