#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "sandbox/kernel_protocol.hpp"

// All that a confined worker may and may not do. It makes no system call.
//
// Landlock keeps a worker to its files, and from tracing or reading any process outside its domain.
// Seccomp closes what Landlock leaves open. The launcher also drops every capability, and sets
// no_new_privs so that none comes back.
namespace procpool::sandbox {

// Versions of Landlock.
constexpr int least_abi = 2;     // Linux 5.19. Before it, no file could move between folders.
constexpr int truncate_abi = 3;  // Linux 6.2
constexpr int signal_abi = 6;    // Linux 6.12

struct Terms {
    int abi = least_abi;
    bool network = false;
    bool server = false;  // The supervisor connects to a socket in the worker's directory.
    bool binds = false;   // The program makes a Unix socket there by itself.
};

// ---- Files

enum class Access {
    list,         // The names in a folder.
    read,         // And run.
    public_part,  // As `read`, for what everyone may read of it.
    device,       // Read and write.
    write,
    own,  // The worker's directory.
};

struct Grant {
    std::string path;
    Access access;

    bool operator==(const Grant&) const = default;
};

// What every worker gets. Most machines lack some of these paths.
std::vector<Grant> system_grants(const Terms& terms);

// What a worker may read of its first process. Not the whole folder, which also shows the machine's
// connections and mounts. Only that process can open them for a rule, so they are no Grant.
inline constexpr std::array own_process_files{"/proc/self/stat", "/proc/self/statm",
                                              "/proc/self/status"};

kernel::Handled handled(const Terms& terms);
kernel::Rights rights_of(Access access, const Terms& terms);

// ---- System calls

// Half of an argument, under a mask. The kernel ignores the high half of all but pointers.
struct Test {
    unsigned argument;
    std::uint32_t value;
    std::uint32_t mask = ~0U;
    std::uint32_t up_to = 0;  // If given, each value from `value` to this one passes.
    bool high_half = false;   // Only with `up_to`.
};

struct Rule {
    static constexpr int allow = -1;   // It overrides every rule but an earlier `up_to`.
    static constexpr int pretend = 0;  // The call does nothing, and succeeds.

    int verdict;             // Or else an errno.
    std::string_view calls;  // With a space between them.
    std::vector<Test> when{};
};

// Calls with a higher number are newer than Linux 6.1. They get ENOSYS, as they would there.
constexpr std::uint32_t last_known_call = 450;

// A filter can only be added to, so a fork has its template's and then its own.
enum class Stage { cold_worker, template_process, fork };

std::vector<Rule> rules_for(Stage stage, const Terms& terms);

}  // namespace procpool::sandbox
