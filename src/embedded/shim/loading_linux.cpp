// How the preload shim gets into a program, and stays out of its children.
//
// It takes itself out of LD_PRELOAD before the program can see that. It goes back in only when the
// template's own process executes another program, as a wrapper script or `env` does.
//
// For a function, the shim stays in LD_PRELOAD until it reaches Python or Ruby, so that a wrapper
// may start those in any way. The runner then attaches itself to the shim.

#include <alloca.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>

#include "fork_server.hpp"
#include "freezing.hpp"
#include "runtimes.hpp"
#include "worker/preload/shim_protocol.hpp"

namespace procpool::worker::shim {
namespace {

using Exec = int (*)(const char*, char* const*, char* const*);

constexpr const char* variable = "LD_PRELOAD=";

pid_t template_pid = 0;  // Of a program that is to be frozen.
bool awaits_runner = false;
Fork plain_fork = nullptr;
Exec next_execve = nullptr;
Exec next_execvpe = nullptr;

// The rest of the text, if it begins so.
char* after(const char* prefix, char* text) {
    const std::size_t length = std::strlen(prefix);
    return std::strncmp(text, prefix, length) == 0 ? text + length : nullptr;
}

// Not with unsetenv, of which bash has its own.
void leave_environment() {
    char** kept = environ;
    for (char** entry = environ; *entry != nullptr; ++entry) {
        char* value = after(variable, *entry);
        if (char* ours = value == nullptr ? nullptr : std::strstr(value, image_path)) {
            const char* rest = ours + std::strlen(image_path);
            if (*rest == ':') ++rest;
            std::memmove(ours, rest, std::strlen(rest) + 1);
            if (*value == '\0') continue;
        }
        *kept++ = *entry;
    }
    *kept = nullptr;
}

void set_descriptor_flags(int flags) {
    ::fcntl(image_fd, F_SETFD, flags);
    ::fcntl(control_fd, F_SETFD, flags);
}

// Ahead of time, since dlsym is not safe after vfork.
void find_next_functions() {
    plain_fork = reinterpret_cast<Fork>(::dlsym(RTLD_NEXT, "fork"));
    next_execve = reinterpret_cast<Exec>(::dlsym(RTLD_NEXT, "execve"));
    next_execvpe = reinterpret_cast<Exec>(::dlsym(RTLD_NEXT, "execvpe"));
}

bool receive_runner_notice(int flags) {
    char notice = 0;
    return ::recv(control_fd, &notice, 1, flags | MSG_DONTWAIT) == 1 && notice == runner_notice;
}

void attach_runner() {
    awaits_runner = false;
    receive_runner_notice(0);
    set_descriptor_flags(FD_CLOEXEC);
    ::close(image_fd);
}

void on_signal_from_ruby_runner(int number) {
    ::signal(number, SIG_DFL);
    attach_runner();
    runtimes::define_ruby_steps();
}

[[gnu::constructor]] void load() {
    find_next_functions();
    register_fork_hook();
    awaits_runner = receive_runner_notice(MSG_PEEK);
    if (!awaits_runner || runtimes::has_python() || runtimes::has_ruby()) leave_environment();
    if (awaits_runner) {
        if (runtimes::has_ruby()) ::signal(freeze_signal, on_signal_from_ruby_runner);
        return;
    }
    set_descriptor_flags(FD_CLOEXEC);
    // A static wrapper passes the variable on to its children, which are no templates.
    if (::getpid() != ::getpgrp()) return;
    template_pid = ::getpid();
    await_freeze();
}

bool follows_exec() {
    if (awaits_runner) return ::fcntl(image_fd, F_GETFD) >= 0;  // A child may have closed it.
    return ::getpid() == template_pid && !is_frozen();
}

int execute(const Exec& next, const char* program, char* const* arguments, char* const* variables) {
    if (next == nullptr) find_next_functions();  // Another library's constructor came first.
    if (!follows_exec()) return next(program, arguments, variables);

    std::size_t count = 0;
    while (variables != nullptr && variables[count] != nullptr) ++count;
    auto** const extended = static_cast<char**>(alloca((count + 2) * sizeof(char*)));
    char** end = extended;
    const char* others = "";
    for (std::size_t i = 0; i < count; ++i) {
        const char* value = after(variable, variables[i]);
        if (value != nullptr) others = value;
        if (value == nullptr) *end++ = variables[i];
    }
    if (awaits_runner && std::strstr(others, image_path) != nullptr)
        return next(program, arguments, variables);
    const std::size_t size =
        std::strlen(variable) + std::strlen(image_path) + std::strlen(others) + 2;
    end[0] = static_cast<char*>(alloca(size));
    end[1] = nullptr;
    std::snprintf(end[0], size, "%s%s%s%s", variable, image_path, *others == '\0' ? "" : ":",
                  others);

    set_descriptor_flags(0);
    const int failure = next(program, arguments, extended);
    if (!awaits_runner) set_descriptor_flags(FD_CLOEXEC);
    return failure;
}

}  // namespace

// All that the shim exports.
#pragma GCC visibility push(default)
extern "C" {
int execve(const char* path, char* const* argv, char* const* envp) noexcept {
    return execute(next_execve, path, argv, envp);
}
int execv(const char* path, char* const* argv) noexcept {
    return execute(next_execve, path, argv, environ);
}
int execvpe(const char* file, char* const* argv, char* const* envp) noexcept {
    return execute(next_execvpe, file, argv, envp);
}
int execvp(const char* file, char* const* argv) noexcept {
    return execute(next_execvpe, file, argv, environ);
}
pid_t fork() noexcept {
    if (plain_fork == nullptr) find_next_functions();
    return fork_or_divert(plain_fork);
}

// For forking.py.
void procpool_attach_runner() { attach_runner(); }
void procpool_block_signals() { block_signals(); }
void procpool_divert_fork() { divert_fork(); }
void procpool_await_order(pid_t child) { await_order(child); }
void procpool_enter_fork() { enter_fork(); }
void procpool_report_fork() { report_fork(); }
const char* procpool_temp_directory() { return own_variables().temp_directory.value; }
const char* procpool_home() { return own_variables().home.value; }
const char* procpool_directory() { return own_variables().directory.value; }
}
#pragma GCC visibility pop

}  // namespace procpool::worker::shim
