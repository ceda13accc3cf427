#include "worker/streams.hpp"

#include <sys/ioctl.h>
#include <termios.h>

#include <cstdlib>

namespace procpool::worker {

Result<Pipe> make_input_pipe() {
    auto pipe = make_pipe();
    if (pipe) ::fcntl(pipe->writer.get(), F_SETFL, O_NONBLOCK);
    return pipe;
}

Result<Pipe> make_output_pipe() {
    auto pipe = make_pipe();
    if (pipe) ::fcntl(pipe->reader.get(), F_SETFL, O_NONBLOCK);
    return pipe;
}

Result<Pipe> make_output_terminal() {
    constexpr int flags = O_RDWR | O_NOCTTY | O_CLOEXEC;
    Pipe terminal{Fd(::posix_openpt(flags | O_NONBLOCK)), Fd()};
    std::array<char, 64> path{};
    if (terminal.reader && ::unlockpt(terminal.reader.get()) == 0 &&
        ::ptsname_r(terminal.reader.get(), path.data(), path.size()) == 0) {
        terminal.writer = Fd(::open(path.data(), flags));
    }
    termios modes{};
    if (!terminal.writer || ::tcgetattr(terminal.writer.get(), &modes) != 0) {
        return system_problem("cannot open a terminal for --pty");
    }
    ::cfmakeraw(&modes);
    ::tcsetattr(terminal.writer.get(), TCSANOW, &modes);
    return terminal;
}

std::size_t unread_bytes(int pipe) {
    int count = 0;
    return ::ioctl(pipe, FIONREAD, &count) == 0 ? static_cast<std::size_t>(count) : 0;
}

}  // namespace procpool::worker
