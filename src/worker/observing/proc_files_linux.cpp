#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

#include "base/fd.hpp"
#include "base/units.hpp"
#include "worker/observing/proc_files.hpp"

namespace procpool::worker {

std::string read_proc_file(pid_t pid, std::string_view name) {
    auto text = read_file(fmt::format("/proc/{}/{}", pid, name), 64 * mebibyte);
    return text ? std::move(*text) : "";
}

std::uint64_t proc_field(const std::string& text, std::string_view name, int base) {
    const std::size_t at = text.find(fmt::format("\n{}:", name));
    return at == std::string::npos ? 0 : std::strtoull(&text[at + name.size() + 2], nullptr, base);
}

Fd open_proc_file(pid_t pid, std::string_view name) {
    return Fd(::open(fmt::format("/proc/{}/{}", pid, name).c_str(), O_RDONLY | O_CLOEXEC));
}

// The file has the call's number, its six arguments, and the stack pointer; or else "running", or
// -1 and two addresses.
SystemCall::SystemCall(const Fd& file) {
    std::array<char, 256> text{};
    if (!file || ::pread(file.get(), text.data(), text.size() - 1, 0) < 0) {
        error = errno == 0 ? EBADF : errno;
        return;
    }
    exited = std::string_view(text.data()).starts_with("-1 0x0 ");
    if (text[0] < '0' || text[0] > '9') return;
    char* rest = nullptr;
    number = std::strtol(text.data(), &rest, 10);
    for (std::uint64_t& argument : arguments) argument = std::strtoull(rest, &rest, 16);
    stack = std::strtoull(rest, nullptr, 16);
}

bool SystemCall::is(std::initializer_list<long> numbers) const {
    return std::ranges::find(numbers, number) != numbers.end();
}

}  // namespace procpool::worker
