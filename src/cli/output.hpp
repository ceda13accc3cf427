#pragma once

#include <sys/ioctl.h>
#include <sysexits.h>

#include <algorithm>
#include <cerrno>
#include <string>
#include <string_view>

#include "base/fd.hpp"
#include "base/text.hpp"
#include "cli/command.hpp"

namespace procpool::cli {

[[noreturn]] inline void fail_to_print(int error = errno) {
    throw Fatal(EX_IOERR, system_problem("cannot write to stdout", error).message);
}

inline void print(std::string_view bytes) {
    if (!write_all(STDOUT_FILENO, bytes)) fail_to_print();
}

inline void complain(std::string_view message) {
    write_all(STDERR_FILENO, "procpool: " + std::string(message) + "\n");
}

inline std::string as_line(std::string text) {
    if (!text.ends_with('\n')) text += '\n';
    return text;
}

struct TerminalSize {
    std::size_t columns = 80;
    std::size_t rows = 24;
};

inline TerminalSize terminal_size(int fd) {
    winsize size{};
    if (::ioctl(fd, TIOCGWINSZ, &size) != 0 || size.ws_col == 0 || size.ws_row == 0) return {};
    return {size.ws_col, size.ws_row};
}

}  // namespace procpool::cli
