#pragma once

#include <string>
#include <vector>

#include "base/programs.hpp"
#include "base/result.hpp"
#include "sandbox/policy.hpp"

namespace procpool::sandbox {

// What a pool's settings ask for.
struct Wishes {
    std::vector<std::string> readable;
    std::vector<std::string> writable;
    bool network = false;
};

// What is to be confined.
struct Program {
    std::vector<std::string> words;  // Those that may name its files and programs.
    ProgramSearch search;
    bool server = false;  // As in Terms.
    bool binds = false;
    bool starts_in_own_directory = false;
};

// The policy, worked out for one pool on this machine. The launcher and the forks only apply it.
//
// It holds names, which are opened at each start: a rule is tied to a file, and an upgrade or an
// editor replaces that.
struct Confinement {
    Terms terms;
    bool starts_in_own_directory = false;
    std::vector<Grant> grants;
    std::vector<std::string> public_parts;  // Of those grants that are for a public part.
    std::vector<std::string> program_files;
    kernel::Filter cold_filter;
    kernel::Filter template_filter;
    kernel::Filter fork_filter;
};

// It reads the disk, so it is not for the loop. It fails if the kernel cannot enforce everything.
Result<Confinement> prepare(const Wishes& wishes, const Program& program);

// Takes these paths out of what is read only because everyone may. It reads the disk too.
Confinement hiding(Confinement confinement, const std::vector<std::string>& paths);

// What a worker may do, in lines for a person.
std::string describe(const Confinement& confinement);

// The flag to try, if what a worker printed looks like a refusal by the sandbox. Empty if it
// does not, or if there is no confinement.
std::string hint_for(const Confinement* confinement, std::string_view output);

}  // namespace procpool::sandbox
