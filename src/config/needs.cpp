#include "config/needs.hpp"

#include <filesystem>

#include "base/environment.hpp"
#include "base/text.hpp"

namespace procpool::config {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view system_python = "/usr/bin/python3";

Outcome check_program(const PoolSettings& pool, std::string_view program) {
    if (contains(program, "%{") || program_search(pool).find(program)) return {};
    if (contains(program, "/")) {
        std::error_code ignored;
        const bool exists = fs::exists(fs::path(pool.cwd) / program, ignored);
        return Problem{"the program " + quote(program) +
                       (exists ? " is not an executable file" : " does not exist")};
    }
    return Problem{"the program " + quote(program) + " was not found on PATH" +
                   (contains(program, " ") ? "; for a command line, use --shell" : "")};
}

// Only for Debian's own Python is it known where to look. Elsewhere the worker tells, as it starts.
Outcome check_module(const PoolSettings& pool, const std::string& module) {
    const fs::path modules = "/usr/lib/python3/dist-packages";
    std::error_code ignored;
    if (pool.command.front() != system_python || pool.env.contains("PYTHONPATH") ||
        !fs::exists(modules, ignored) || fs::exists(modules / module, ignored) ||
        fs::exists(modules / (module + ".py"), ignored)) {
        return {};
    }
    return Problem{"Python has no module " + printable(module)};
}

Outcome advise(const Outcome& found, std::string_view package) {
    if (found) return {};
    return Problem{found.problem().message + "; install the Debian package " + printable(package)};
}

}  // namespace

ProgramSearch program_search(const PoolSettings& pool) {
    return {pool.cwd, pool.env.contains("PATH") ? pool.env.at("PATH")
                                                : variable("PATH").value_or("/bin:/usr/bin")};
}

Outcome check_programs(const PoolSettings& pool, const std::vector<Need>& needs) {
    constexpr std::string_view import = "import ";
    for (const auto& [name, package] : needs) {
        const Outcome found = name.starts_with(import)
                                  ? check_module(pool, name.substr(import.size()))
                                  : check_program(pool, name);
        if (!found) return advise(found, package);
    }
    const std::string& program = pool.command.front();
    const Outcome found = check_program(pool, program);
    return program == "python3" || program == system_python ? advise(found, "python3") : found;
}

}  // namespace procpool::config
