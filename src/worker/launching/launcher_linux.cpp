#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/statvfs.h>

#include <bit>
#include <span>

#include "base/environment.hpp"
#include "base/text.hpp"
#include "config/function.hpp"
#include "worker/launching/directories.hpp"
#include "worker/launching/launcher.hpp"
#include "worker/launching/launcher_protocol.hpp"
#include "worker/preload/shim_protocol.hpp"

// The build defines the macros as the paths of the compiled files.
asm(".pushsection .rodata\n"
    "launcher_begin: .incbin \"" LAUNCHER_FILE
    "\"\n"
    "launcher_end:\n"
    "shim_begin: .incbin \"" SHIM_FILE
    "\"\n"
    "shim_end:\n"
    "standins_begin: .incbin \"" STANDINS_FILE
    "\"\n"
    "standins_end:\n"
    ".popsection");
extern "C" [[gnu::visibility("hidden")]] const char launcher_begin[], launcher_end[];
extern "C" [[gnu::visibility("hidden")]] const char shim_begin[], shim_end[];
extern "C" [[gnu::visibility("hidden")]] const char standins_begin[], standins_end[];

namespace procpool::worker {
namespace {

std::string fill_in(std::string_view text, const Launch& launch) {
    return expand(text, {{"%{slot}", std::to_string(launch.slot)},
                         {"%{index}", std::to_string(launch.index)},
                         {"%{dir}", launch.directory},
                         {"%{socket}", launch.address.text()},
                         {"%{port}", launch.address.port()}});
}

// These describe the supervisor's own place in the world, and would mislead a worker.
bool is_private(std::string_view variable) {
    return variable.starts_with("NOTIFY_SOCKET=") || variable.starts_with("LISTEN_") ||
           variable.starts_with("WATCHDOG_") || variable.starts_with("PROCPOOL_LEASE=");
}

// Without the last four, a program would read text and tell the time otherwise than outside.
bool is_passed_on(std::string_view variable, const config::PoolSettings& settings) {
    if (variable.starts_with("PATH=")) return true;
    if (settings.clear_env || is_private(variable)) return false;
    return !settings.sandbox || variable.starts_with("LANG=") ||
           variable.starts_with("LANGUAGE=") || variable.starts_with("LC_") ||
           variable.starts_with("TZ=");
}

// Or else every program would complain that it cannot load the library.
bool can_preload_from(const std::string& directory) {
    struct statvfs disk {};
    return directory.find_first_of(" :$") == std::string::npos &&
           ::statvfs(directory.c_str(), &disk) == 0 && (disk.f_flag & ST_NOEXEC) == 0;
}

template <class Step>
void add_confinement(const sandbox::Confinement& confinement, const Launch& launch, Step step) {
    using sandbox::Access;
    const auto allow = [&](const std::string& path, Access access) {
        step(launcher::allow_path,
             fmt::format("{}={}", rights_of(access, confinement.terms), path));
    };
    const auto refused = handled(confinement.terms);
    step(launcher::begin_ruleset, fmt::format("{}={}", refused.files, refused.scopes));
    for (const auto& [path, access] : confinement.grants) {
        if (access != Access::public_part) allow(path, access);
    }
    for (const std::string& path : confinement.public_parts) allow(path, Access::read);
    // A domain can only narrow, so a template's must hold what its forks have of their own.
    const bool forks = static_cast<bool>(launch.template_control);
    allow(forks ? folder_of(launch.directory) : launch.directory, Access::own);
    if (forks) allow("/proc", Access::read);
    for (const char* path : sandbox::own_process_files) {
        if (!forks) allow(path, Access::read);
    }

    const auto& filter = forks ? confinement.template_filter : confinement.cold_filter;
    std::string digits;
    for (const sock_filter& instruction : std::span(filter.instructions).first(filter.length)) {
        digits += fmt::format("{:016x}", std::bit_cast<std::uint64_t>(instruction));
    }
    step(launcher::confine, digits);
}

// Where core dumps are piped to a program, the kernel ignores every limit but 1. No file fits in
// that either.
rlim_t limit_for_no_core() {
    rlimit ours{};
    ::getrlimit(RLIMIT_CORE, &ours);
    return std::min<rlim_t>(1, ours.rlim_max);
}

// If there is none, errno says why.
Fd make_memory_file(const char* name, std::string_view bytes) {
    constexpr unsigned executable = 0x10;  // MFD_EXEC, which Linux before 6.3 rejects.
    Fd memory(::memfd_create(name, MFD_CLOEXEC | executable));
    if (!memory && errno == EINVAL) memory = Fd(::memfd_create(name, MFD_CLOEXEC));
    return memory && write_all(memory.get(), bytes) ? std::move(memory) : Fd();
}

}  // namespace

Result<Launcher> Launcher::load(rlim_t file_limit) {
    const Fd memory = make_memory_file("procpool-launcher", {launcher_begin, launcher_end});
    if (!memory) return system_problem("cannot load the launcher into memory");
    // Read-only, since a file that is open for writing may be refused by exec; and above the
    // descriptors that a worker is given, since those are replaced before the exec.
    const auto path = fmt::format("/proc/self/fd/{}", memory.get());
    const Fd image(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
    if (!image) return system_problem("cannot open " + path);
    Launcher launcher;
    launcher.image_ = Fd(::fcntl(image.get(), F_DUPFD_CLOEXEC, launcher::fd_count));
    launcher.file_limit_ = file_limit;
    return launcher;
}

Result<Fd> Launcher::load_shim() {
    Fd memory = make_memory_file(shim::image_name, {shim_begin, shim_end});
    if (!memory) return system_problem("cannot load the preload shim into memory");
    return memory;
}

config::Script Launcher::standins() { return {"standins.so", {standins_begin, standins_end}}; }

std::string Launcher::path() const { return fmt::format("/proc/self/fd/{}", image_.get()); }

std::vector<std::string> Launcher::arguments(const config::PoolSettings& settings,
                                             const Launch& launch) const {
    std::vector<std::string> words{"procpool-launcher"};
    const auto step = [&](launcher::Step letter, const auto& value) {
        words.push_back(fmt::format("{}{}", static_cast<char>(letter), value));
    };
    if (launch.template_control) step(launcher::pass_template_control, "");
    if (launch.shim) step(launcher::pass_shim, "");
    step(launcher::soft_file_limit, file_limit_);
    auto rlimits = settings.rlimits;
    if (settings.confinement) rlimits.try_emplace(RLIMIT_CORE, limit_for_no_core());
    for (const auto& [resource, most] : rlimits) {
        step(launcher::resource_limit, fmt::format("{}={}", resource, most));
    }
    if (settings.limits.memory > 0) step(launcher::first_to_be_killed, "");
    if (settings.user) {
        for (const gid_t group : settings.user->groups) step(launcher::extra_group, group);
        step(launcher::group, settings.user->gid);
        step(launcher::user, settings.user->uid);
    }
    if (!settings.cwd.empty()) step(launcher::directory, settings.cwd);
    if (settings.own_directory) step(launcher::directory, launch.directory);
    if (launch.listener) step(launcher::pass_listener, "");
    if (launch.requests) step(launcher::pass_tagged_streams, "");
    if (settings.confinement) add_confinement(*settings.confinement, launch, step);
    step(launcher::run, "-");
    const auto& own = settings.own_directory;
    for (const std::string& word : own ? own->command : settings.command) {
        const bool runner = settings.function && word == config::runner_placeholder;
        words.push_back(runner ? scripts_folder(settings, launch) + "/" +
                                     std::string(config::scripts_of(settings).front().name)
                               : fill_in(word, launch));
    }
    return words;
}

std::vector<std::string> Launcher::environment(const config::PoolSettings& settings,
                                               const Launch& launch) {
    std::map<std::string, std::string, std::less<>> own{{"PYTHONUNBUFFERED", "1"},
                                                        {"TMPDIR", launch.directory}};
    if (settings.worker_socket == config::WorkerSocket::port) own["PORT"] = launch.address.port();
    if (settings.user) {
        own["HOME"] = settings.user->home;
        own["USER"] = own["LOGNAME"] = settings.user->name;
    }
    if (settings.own_directory) {
        own["PWD"] = launch.directory;
        // Python's runner looks there for a module that --function names.
        if (settings.function) own["PROCPOOL_ORIGIN"] = settings.own_directory->origin;
    }
    if (settings.sandbox) {
        own["HOME"] = launch.directory;
        own["PROCPOOL_SANDBOX"] = "1";
    }
    const auto inherited = [&](const char* name) {
        return settings.clear_env || settings.sandbox ? std::nullopt : variable(name);
    };
    if (launch.template_control) {
        // The allocators in pyarrow and polars would each start a thread, which no fork would have.
        for (const char* name : {"JE_ARROW_MALLOC_CONF", "_RJEM_MALLOC_CONF"}) {
            if (!inherited(name)) own[name] = "background_thread:false";
        }
    }
    for (const auto& [name, value] : settings.env) own[name] = fill_in(value, launch);
    constexpr const char* preload = "LD_PRELOAD";
    if (settings.confinement && can_preload_from(launch.directory)) {
        own[preload] += fmt::format("{}{}/{}", own[preload].empty() ? "" : ":",
                                    hidden_folder(launch), standins().name);
    }
    if (launch.shim) {
        const std::string others =
            own.contains(preload) ? own[preload] : inherited(preload).value_or("");
        own[preload] = shim::image_path + (others.empty() ? "" : ":" + others);
    }

    std::vector<std::string> variables;
    for (char** entry = environ; *entry != nullptr; ++entry) {
        const std::string_view variable = *entry;
        if (is_passed_on(variable, settings) &&
            !own.contains(variable.substr(0, variable.find('=')))) {
            variables.emplace_back(variable);
        }
    }
    for (const auto& [name, value] : own) variables.push_back(fmt::format("{}={}", name, value));
    return variables;
}

}  // namespace procpool::worker
