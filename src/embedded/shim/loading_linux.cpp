// How the preload shim gets into a program, and stays out of its children.
//
// It takes itself out of LD_PRELOAD before the program can see that. It goes back in only when the
// template's own process executes another program, as a wrapper script or `env` does.

#include <alloca.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>

#include "fork_server.hpp"
#include "worker/preload/shim_protocol.hpp"

namespace procpool::worker::shim {
namespace {

using Exec = int (*)(const char*, char* const*, char* const*);

constexpr const char* variable = "LD_PRELOAD=";

pid_t template_pid = 0;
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
        const char* others = value == nullptr ? nullptr : after(image_path, value);
        if (others != nullptr && *others == '\0') continue;
        if (others != nullptr && *others == ':') {
            std::memmove(value, others + 1, std::strlen(others + 1) + 1);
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
    next_execve = reinterpret_cast<Exec>(::dlsym(RTLD_NEXT, "execve"));
    next_execvpe = reinterpret_cast<Exec>(::dlsym(RTLD_NEXT, "execvpe"));
}

[[gnu::constructor]] void load() {
    find_next_functions();
    leave_environment();
    set_descriptor_flags(FD_CLOEXEC);
    // A static wrapper passes the variable on to its children, which are no templates.
    if (::getpid() != ::getpgrp()) return;
    template_pid = ::getpid();
    await_freeze();
}

int execute(const Exec& next, const char* program, char* const* arguments, char* const* variables) {
    if (next == nullptr) find_next_functions();  // Another library's constructor came first.
    if (::getpid() != template_pid || is_frozen()) return next(program, arguments, variables);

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
    const std::size_t size =
        std::strlen(variable) + std::strlen(image_path) + std::strlen(others) + 2;
    end[0] = static_cast<char*>(alloca(size));
    end[1] = nullptr;
    std::snprintf(end[0], size, "%s%s%s%s", variable, image_path, *others == '\0' ? "" : ":",
                  others);

    set_descriptor_flags(0);
    const int failure = next(program, arguments, extended);
    set_descriptor_flags(FD_CLOEXEC);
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
}
#pragma GCC visibility pop

}  // namespace procpool::worker::shim
