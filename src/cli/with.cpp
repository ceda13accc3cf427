#include <csignal>
#include <cstdlib>
#include <filesystem>

#include "base/argv.hpp"
#include "base/text.hpp"
#include "cli/child.hpp"
#include "cli/output.hpp"
#include "cli/target.hpp"

namespace procpool::cli {
namespace {

std::vector<std::string> fill_in(std::vector<std::string> words, const std::string& address) {
    const bool path = address.starts_with('/');
    const std::string port = path ? "" : address.substr(address.rfind(':') + 1);
    for (std::string& word : words) {
        if ((contains(word, "%{port}") && port.empty()) || (contains(word, "%{socket}") && !path)) {
            throw Fatal(EX_USAGE, quote(word) + " names an address that this worker does not have");
        }
        word = expand(word, {{"%{port}", port}, {"%{socket}", address}});
    }
    return words;
}

struct Ending {
    int status;
    bool executed;  // The status cannot tell, since a command may itself exit with 127.
};

// The lease must outlast the command, so a signal that would end us is passed on to it instead.
Ending run_to_the_end(std::vector<std::string> words) {
    Pipe failure = require(make_pipe(), EX_OSERR);  // An exec closes it with nothing written.
    sigset_t awaited;
    sigset_t before;
    ::sigemptyset(&awaited);
    for (const int signal : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM})
        ::sigaddset(&awaited, signal);
    std::signal(SIGCHLD, SIG_DFL);
    ::sigprocmask(SIG_BLOCK, &awaited, &before);

    const pid_t child = fork_child();
    if (child == 0) {
        ::sigprocmask(SIG_SETMASK, &before, nullptr);
        ::execvp(words[0].c_str(), as_argv(words).data());
        const int error = errno;
        write_all(failure.writer.get(), "!");
        complain(system_problem("cannot run " + words[0], error).message);
        ::_exit(error == ENOENT ? 127 : 126);
    }
    failure.writer.close();
    for (siginfo_t exited{}; exited.si_pid == 0;) {
        siginfo_t signal{};
        // What the terminal sends, it sends to the command too.
        if (::sigwaitinfo(&awaited, &signal) > 0 && signal.si_signo != SIGCHLD &&
            signal.si_code == SI_USER) {
            ::kill(child, signal.si_signo);
        }
        ::waitid(P_PID, static_cast<id_t>(child), &exited, WEXITED | WNOHANG | WNOWAIT);
    }
    return {.status = await_child(child),
            .executed = require(read_all(failure.reader.get(), 1), EX_OSERR).empty()};
}

int with(const Arguments& arguments) {
    if (arguments.tail.empty()) throw Fatal(EX_USAGE, "no command; give it after --");
    const std::string socket = socket_of(arguments);
    Client client(socket);
    const Target target = find_target(client, arguments.value("pool"));
    Lease lease = client.checkout(target.pool, options_of(arguments));
    const std::string address = lease.address().value_or("");

    ::setenv("PROCPOOL_SOCKET", std::filesystem::absolute(socket).c_str(), 1);
    ::setenv("PROCPOOL_POOL", target.pool.c_str(), 1);
    ::setenv("PROCPOOL_LEASE", lease.token().c_str(), 1);
    ::setenv("PROCPOOL_PID", std::to_string(lease.pid()).c_str(), 1);
    ::setenv("PROCPOOL_ADDRESS", address.c_str(), 1);
    Ending ending{};
    try {
        ending = run_to_the_end(fill_in(arguments.tail, address));
    } catch (const Fatal&) {
        lease.checkin();  // No command has touched the worker.
        throw;
    }
    try {
        if (ending.status != EX_OK && ending.executed && !arguments.has("keep")) lease.fail();
    } catch (const Error& error) {
        complain(in_lines(error));  // The command's own status says more.
    }
    return ending.status;
}

}  // namespace

Command with_command() {
    return {.name = "with",
            .summary = "Hold one worker while a command runs",
            .options = {socket_option,
                        pool_option,
                        wait_option,
                        no_wait_option,
                        key_option,
                        priority_option,
                        {"keep", "", "Keep the worker even if the command fails"}},
            .tail = "COMMAND [ARGUMENT...]",
            .run = with};
}

}  // namespace procpool::cli
