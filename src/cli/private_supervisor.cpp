#include "cli/private_supervisor.hpp"

#include <sys/socket.h>

#include <csignal>

#include "cli/child.hpp"
#include "cli/output.hpp"
#include "supervisor/supervisor.hpp"

namespace procpool::cli {
namespace {

int supervise(const config::Settings& settings, Fd client) {
    // Out of the terminal's reach, so that its client decides what Ctrl-C means. It may still log
    // there.
    ::setpgid(0, 0);
    std::signal(SIGTTOU, SIG_IGN);
    redirect_to_null({STDIN_FILENO, STDOUT_FILENO});
    const auto ran = supervisor::Supervisor::run(
        {.settings = settings, .load = [&] { return settings; }, .sole_client = std::move(client)});
    if (!ran) complain(ran.problem().message);
    return ran ? EX_OK : EX_CONFIG;
}

}  // namespace

PrivateSupervisor::PrivateSupervisor(const config::Settings& settings, Fd errors) {
    std::array<int, 2> ends{};
    if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
        throw Fatal(EX_OSERR, system_problem("cannot make a socket pair").message);
    }
    client_ = Fd(ends[0]);
    Fd server(ends[1]);
    pid_ = fork_child();
    if (pid_ > 0) return;
    client_.close();
    if (errors) ::dup2(errors.get(), STDERR_FILENO);
    errors.close();
    std::exit(supervise(settings, std::move(server)));
}

// The kernel merges two pending signals of one number, so the second is a different signal.
void PrivateSupervisor::kill_workers() const {
    for (const int number : {SIGTERM, SIGINT}) ::kill(pid_, number);
}

PrivateSupervisor::~PrivateSupervisor() {
    client_.close();
    await_child(pid_);
}

}  // namespace procpool::cli
