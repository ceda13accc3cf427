#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <sstream>

#include "base/fd.hpp"
#include "base/units.hpp"
#include "worker/proc_files.hpp"

namespace procpool::worker {

std::string read_proc_file(pid_t pid, std::string_view name) {
    auto text = read_file(fmt::format("/proc/{}/{}", pid, name), 64 * mebibyte);
    return text ? std::move(*text) : "";
}

std::uint64_t proc_field(const std::string& text, std::string_view name, int base) {
    const std::size_t at = text.find(fmt::format("\n{}:", name));
    return at == std::string::npos ? 0 : std::strtoull(&text[at + name.size() + 2], nullptr, base);
}

// The file has the call's number, its six arguments, and the stack pointer.
SystemCall::SystemCall(pid_t pid) {
    const auto text = read_file(fmt::format("/proc/{}/syscall", pid), 4096);
    if (!text) error = errno;
    std::istringstream words(text ? *text : "");
    exited = text && text->starts_with("-1 0x0 ");
    words >> number >> std::hex;
    for (std::uint64_t& argument : arguments) words >> argument;
    words >> stack;
    if (!words) number = none;
}

bool SystemCall::is(std::initializer_list<long> numbers) const {
    return std::ranges::find(numbers, number) != numbers.end();
}

}  // namespace procpool::worker
