#include "worker/launching/exec_origin.hpp"

#include <sys/stat.h>

#include "base/argv.hpp"
#include "config/function.hpp"
#include "io/transfer.hpp"
#include "io/watch.hpp"
#include "worker/launching/launcher_protocol.hpp"
#include "worker/launching/streams.hpp"

namespace procpool::worker {
namespace {

uv_stdio_container_t inherit(int fd) {
    return {.flags = fd >= 0 ? UV_INHERIT_FD : UV_IGNORE, .data = {.fd = fd}};
}

uv_stdio_container_t inherit(const Fd& fd) { return inherit(fd.get()); }

// Only the worker's user can enter its directory, and that user may not be ours. Its other
// processes could put a link in a folder's place, so files are made through the folder's
// descriptor.
Fd open_folder(const std::string& path) {
    return Fd(::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
}

Outcome write_script(const config::Script& script, const std::string& folder) {
    const std::string name(script.name);
    const Fd parent = open_folder(folder);
    const Fd file(
        parent ? ::openat(parent.get(), name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0400)
               : -1);
    if (file && ::fchmod(file.get(), 0444) == 0 && write_all(file.get(), script.source)) return {};
    return system_problem("cannot write " + folder + "/" + name);
}

Outcome make_hidden_folder(const Launch& launch) {
    const std::string path = hidden_folder(launch);
    const Fd folder = ::mkdir(path.c_str(), 0700) == 0 ? open_folder(path) : Fd();
    if (folder && ::fchmod(folder.get(), 0755) == 0) return {};
    return system_problem("cannot make " + path);
}

Outcome fill_directory(const config::PoolSettings& settings, const Launch& launch) {
    const std::string folder = scripts_folder(settings, launch);
    if (settings.confinement || folder != launch.directory) {
        if (auto made = make_hidden_folder(launch); !made) return made;
    }
    if (settings.confinement) {
        if (auto written = write_script(Launcher::standins(), hidden_folder(launch)); !written)
            return written;
    }
    for (const config::Script& script : config::scripts_of(settings)) {
        if (auto written = write_script(script, folder); !written) return written;
    }
    return make_links(settings, launch);
}

class SpawnedLeader final : public Leader {
public:
    SpawnedLeader(Host& host, Observer& observer)
        : host_(host),
          observer_(observer),
          report_(host.loop, [this](io::Readiness) { on_report(); }) {}
    ~SpawnedLeader() override { let_go(); }

    [[nodiscard]] pid_t pid() const override { return pid_; }

    Outcome spawn(const config::PoolSettings& settings, const Launch& launch,
                  const KillPipes& kill_pipes) {
        auto report = make_pipe();
        if (!report) return report.problem();
        const std::string path = host_.launcher.path();
        auto arguments = host_.launcher.arguments(settings, launch);
        auto environment = Launcher::environment(settings, launch);
        auto argv = as_argv(arguments);
        auto envp = as_argv(environment);
        std::array<uv_stdio_container_t, launcher::fd_count> streams{
            inherit(launch.input),
            inherit(launch.output ? launch.output : launch.errors),
            inherit(launch.errors ? launch.errors : launch.output),
            inherit(launch.listener ? launch.listener : launch.requests),
            inherit(launch.answers),
            inherit(launch.memory),
            inherit(report->writer),
            inherit(launch.shim),
            inherit(launch.template_control)};
        std::size_t place = launcher::first_kill_pipe_fd;
        for (const int end : ends_of(kill_pipes)) streams.at(place++) = inherit(end);

        uv_process_options_t options{};
        options.file = path.c_str();
        options.args = argv.data();
        options.env = envp.data();
        options.flags = UV_PROCESS_DETACHED;  // Its own session and process group.
        options.stdio_count = streams.size();
        options.stdio = streams.data();
        options.exit_cb = [](uv_process_t* handle, std::int64_t status, int signal) noexcept {
            io::owner_of<SpawnedLeader>(handle).on_exit(static_cast<int>(status), signal);
        };
        if (const int error = handle_.open(this, uv_spawn, host_.loop.raw(), &options)) {
            handle_.close();
            return system_problem("cannot start a process", -error);
        }
        pid_ = handle_.get()->pid;
        host_.reaper.leave_alone(pid_);
        report_.open(std::move(report->reader));
        report_.want({.read = true});
        return {};
    }

private:
    // False if the launcher has not finished.
    bool read_report() {
        const io::Chunk report(report_.fd());
        if (report.count == 0 && !report.ended) return false;
        report_.close();
        failure_ = report.bytes();
        return true;
    }

    void on_report() {
        if (read_report() && failure_.empty()) observer_.on_executed();
    }

    void on_exit(int status, int signal) {
        let_go();
        if (report_) read_report();
        report_.close();
        observer_.on_exit({status, signal, failure_});
    }

    void let_go() {
        if (handle_.get() != nullptr) host_.reaper.forget(pid_);
        handle_.close();
    }

    Host& host_;
    Observer& observer_;
    io::Handle<uv_process_t> handle_;
    io::Watch report_;
    pid_t pid_ = 0;
    std::string failure_;
};

}  // namespace

Result<std::unique_ptr<Leader>> ExecOrigin::start(Launch launch, const KillPipes& kill_pipes,
                                                  Leader::Observer& observer) {
    if (const auto given = give_streams_to_user(settings_, launch); !given) return given.problem();
    if (const auto filled = fill_directory(settings_, launch); !filled) return filled.problem();
    auto leader = std::make_unique<SpawnedLeader>(host_, observer);
    if (const auto spawned = leader->spawn(settings_, launch, kill_pipes); !spawned) {
        return spawned.problem();
    }
    return std::unique_ptr<Leader>(std::move(leader));
}

}  // namespace procpool::worker
