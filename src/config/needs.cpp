#include "config/needs.hpp"

#include <unistd.h>

#include <filesystem>

#include "base/environment.hpp"
#include "base/text.hpp"

namespace procpool::config {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view system_python = "/usr/bin/python3";

bool is_program(const fs::path& path) {
    std::error_code ignored;
    return fs::is_regular_file(path, ignored) && ::access(path.c_str(), X_OK) == 0;
}

Outcome check_program(const PoolSettings& pool, std::string_view program) {
    std::error_code ignored;
    if (contains(program, "%{")) return {};
    const fs::path base = pool.cwd;
    if (contains(program, "/")) {
        if (is_program(base / program)) return {};
        const bool exists = fs::exists(base / program, ignored);
        return Problem{"the program " + quote(program) +
                       (exists ? " is not an executable file" : " does not exist")};
    }
    const std::string search = pool.env.contains("PATH")
                                   ? pool.env.at("PATH")
                                   : variable("PATH").value_or("/bin:/usr/bin");
    for (const auto directory : split(search, ':')) {
        if (is_program(base / directory / program)) return {};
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
