#pragma once

#include <sys/types.h>

#include <array>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

#include "base/fd.hpp"

// Reads single files of /proc/PID, for the other files of this folder. A thread's id will do as
// PID.
namespace procpool::worker {

// For reading again and again.
Fd open_proc_file(pid_t pid, std::string_view name);
// Empty if it cannot be read.
std::string read_proc_file(pid_t pid, std::string_view name);

// From a file of "Name: value" lines, other than its first line. 0 if there is no such line.
std::uint64_t proc_field(const std::string& text, std::string_view name, int base);

// The system call in which the first thread of a process sleeps.
struct SystemCall {
    static constexpr long none = -1;  // The thread runs, or the file could not be read.

    long number = none;
    std::array<std::uint64_t, 6> arguments{};
    std::uintptr_t stack = 0;
    bool exited = false;
    int error = 0;  // Why the file could not be read.

    explicit SystemCall(const Fd& file);
    explicit SystemCall(pid_t pid) : SystemCall(open_proc_file(pid, "syscall")) {}
    [[nodiscard]] bool is(std::initializer_list<long> numbers) const;
};

}  // namespace procpool::worker
