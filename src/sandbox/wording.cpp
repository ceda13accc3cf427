#include <fmt/format.h>

#include <algorithm>

#include "sandbox/confinement.hpp"

namespace procpool::sandbox {
namespace {

std::string list_paths(const Confinement& confinement, Access access, std::string_view heading) {
    constexpr std::size_t width = 80;
    std::string text;
    std::string line = "   ";
    for (const Grant& grant : confinement.grants) {
        if (grant.access != access) continue;
        const std::string word =
            contains(grant.path, " ") ? shell_quote(printable(grant.path)) : printable(grant.path);
        if (line.size() > 3 && line.size() + word.size() >= width) {
            text += std::exchange(line, "   ") + "\n";
        }
        line += " " + word;
    }
    return line.size() == 3 ? "" : fmt::format("  {}:\n{}{}\n", heading, text, line);
}

}  // namespace

std::string describe(const Confinement& confinement) {
    const Terms& terms = confinement.terms;
    return fmt::format(
        "a worker is confined, by version {} of Landlock and by seccomp; it may\n{}{}{}{}"
        "  read the size and times of its first process\n  write its own directory\n{}  reach {}\n "
        " signal {}\n",
        terms.abi, list_paths(confinement, Access::read, "read and run"),
        list_paths(confinement, Access::public_part, "read what everyone may of"),
        list_paths(confinement, Access::list, "list the names in"),
        list_paths(confinement, Access::device, "use the devices"),
        list_paths(confinement, Access::write, "read, run and write"),
        terms.network ? "any network by TCP and UDP, loopback too, but no Unix socket"
                      : "no network and no Unix socket",
        terms.abi < signal_abi ? "only its first process, or its whole group"
                               : "only its own processes");
}

std::string hint_for(const Confinement* confinement, std::string_view output) {
    if (confinement == nullptr) return {};
    const auto says = [&](std::string_view phrases) {
        return std::ranges::any_of(split(phrases, '|'),
                                   [&](auto phrase) { return contains(output, phrase); });
    };
    const bool denied = says("ermission denied|EACCES|PermissionError|AccessDenied");
    if (!confinement->terms.network &&
        (says("name resolution|getaddrinfo|EAI_AGAIN|not resolve host|UnknownHost") ||
         (denied && says("socket|Socket|connect|urlopen")))) {
        return "under --sandbox it has no network; if it needs one, give --allow-net";
    }
    if (denied) {
        return "under --sandbox, give --allow-read or --allow-write for a path that it needs";
    }
    if (says("No module named|Cannot find module|Cannot find package|cannot load such file|"
             "cannot open shared object|no package called|Can't locate")) {
        return "under --sandbox, give --allow-read for code that it loads, in a folder with no "
               "secrets";
    }
    if (confinement->starts_in_own_directory && says("No such file or directory|ENOENT")) {
        return "under --sandbox it starts in an empty directory; give --allow-read for a file that "
               "it needs";
    }
    return {};
}

}  // namespace procpool::sandbox
