#include <fmt/format.h>

#include <algorithm>

#include "base/environment.hpp"
#include "base/units.hpp"
#include "sandbox/confinement.hpp"
#include "sandbox/filter.hpp"
#include "sandbox/paths.hpp"

namespace procpool::sandbox {
namespace {

Result<int> usable_abi() {
    int abi = kernel::landlock_abi();
    if (abi < 0) {
        return Problem{errno == EOPNOTSUPP
                           ? "Landlock is turned off in this kernel; add it to the boot option lsm="
                           : "this kernel has no Landlock, as gVisor has none, or a container's "
                             "seccomp profile forbids it"};
    }
    if (const auto held = variable("PROCPOOL_LANDLOCK_ABI")) {
        const auto most = parse_count(*held, 0, 1000);
        if (!most) return most.problem().within("PROCPOOL_LANDLOCK_ABI");
        abi = std::min(abi, static_cast<int>(*most));
    }
    if (abi < least_abi) {
        return Problem{
            fmt::format("this kernel has version {} of Landlock, and it takes {}, which "
                        "came with Linux 5.19",
                        abi, least_abi)};
    }
    const std::uint32_t action = SECCOMP_RET_KILL_PROCESS;
    if (::syscall(SYS_seccomp, SECCOMP_GET_ACTION_AVAIL, 0U, &action) != 0) {
        return system_problem("this kernel has no seccomp filters");
    }
    return abi;
}

Outcome add_wished(std::vector<Grant>& grants, const std::vector<std::string>& paths, Access access,
                   const std::string& flag) {
    for (const std::string& path : paths) {
        if (::access(path.c_str(), F_OK) != 0) return system_problem(flag + " " + quote(path));
        grants.push_back({absolute_name(path), access});
    }
    return {};
}

// A worker could turn a name in a folder that it writes into a link, and the next worker would be
// given what that leads to. What lies in the folder needs no grant, since it has the folder's.
bool is_in_workers_hands(const Grant& grant, const std::vector<Grant>& grants) {
    return std::ranges::any_of(grants, [&](const Grant& other) {
        return other.access == Access::write && can_redirect(other.path, grant.path);
    });
}

bool is_covered(const std::string& path, const std::vector<Grant>& grants) {
    return std::ranges::any_of(grants, [&](const Grant& grant) {
        return grant.access == Access::read && contains_path(grant.path, path);
    });
}

}  // namespace

Result<Confinement> prepare(const Wishes& wishes, const Program& program) {
    const auto abi = usable_abi();
    if (!abi) return abi.problem().within("--sandbox");
    Confinement made;
    made.terms = {*abi, wishes.network, program.server, program.binds};
    made.starts_in_own_directory = program.starts_in_own_directory;

    std::vector<Grant> grants = system_grants(made.terms);
    std::erase_if(grants, [](const Grant& each) { return ::access(each.path.c_str(), F_OK) != 0; });
    made.program_files = needed_by(program.words, program.search);
    for (const std::string& path : made.program_files) {
        if (!is_covered(path, grants)) grants.push_back({path, Access::read});
    }
    for (const Outcome& added :
         {add_wished(grants, wishes.readable, Access::read, "--allow-read"),
          add_wished(grants, wishes.writable, Access::write, "--allow-write")}) {
        if (!added) return added.problem();
    }
    for (const Grant& grant : grants) {
        if (is_in_workers_hands(grant, grants)) continue;
        made.grants.push_back(grant);
        if (grant.access != Access::public_part) continue;
        const auto parts = public_part_of(grant.path);
        made.public_parts.insert(made.public_parts.end(), parts.begin(), parts.end());
    }

    for (const auto& [stage, filter] : {std::pair(Stage::cold_worker, &made.cold_filter),
                                        {Stage::template_process, &made.template_filter},
                                        {Stage::fork, &made.fork_filter}}) {
        const auto compiled = compile(rules_for(stage, made.terms));
        if (!compiled) return compiled.problem().within("--sandbox");
        *filter = *compiled;
    }
    return made;
}

Confinement hiding(Confinement confinement, const std::vector<std::string>& paths) {
    std::vector<std::string> hidden(paths.size());
    std::ranges::transform(paths, hidden.begin(), real_name);
    std::vector<std::string>& parts = confinement.public_parts;
    for (const std::string& part : std::exchange(parts, {})) {
        const std::string real = real_name(part);
        const bool touched = std::ranges::any_of(hidden, [&](const std::string& path) {
            return real.starts_with(path) || path.starts_with(real + "/");
        });
        std::ranges::move(touched ? public_part_of(real, hidden) : std::vector{part},
                          std::back_inserter(parts));
    }
    return confinement;
}

}  // namespace procpool::sandbox
