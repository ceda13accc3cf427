#include "worker/launching/streams.hpp"

#include <sys/ioctl.h>
#include <sys/stat.h>
#include <termios.h>

#include <cstdlib>

#include "worker/launching/runner_memory.hpp"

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

Result<Streams> make_stdio_streams(const config::PoolSettings& settings, Launch& launch) {
    auto input = make_input_pipe();
    if (!input) return input.problem();
    // Landlock does not cover a pipe that is opened again through /proc/self/fd, but its mode does.
    if (settings.sandbox && ::fchmod(input->reader.get(), S_IRUSR) != 0) {
        return system_problem("cannot make a pipe read-only");
    }
    auto output = settings.pty ? make_output_terminal() : make_output_pipe();
    if (!output) return output.problem();

    auto memory = runner_memory::make(settings);
    if (!memory) return memory.problem();
    if (*memory) launch.memory = Fd(::fcntl(memory->get(), F_DUPFD_CLOEXEC, 0));
    if (*memory && !launch.memory) return system_problem("cannot pass a worker its memory");

    const bool tagged = settings.framing.tagged();
    (tagged ? launch.requests : launch.input) = std::move(input->reader);
    (tagged ? launch.answers : launch.output) = std::move(output->writer);
    return Streams{std::move(input->writer), std::move(output->reader), std::move(*memory)};
}

Result<Fd> make_server_input(const config::PoolSettings& settings, Launch& launch) {
    if (settings.worker_socket == config::WorkerSocket::fastcgi) return Fd();
    auto input = make_pipe();
    if (!input) return input.problem();
    launch.input = std::move(input->reader);
    return std::move(input->writer);
}

Outcome give_streams_to_user(const config::PoolSettings& settings, const Launch& launch) {
    if (!settings.user) return {};
    for (const Fd* end :
         {&launch.input, &launch.output, &launch.errors, &launch.requests, &launch.answers}) {
        const bool is_listener =
            end == &launch.input && settings.worker_socket == config::WorkerSocket::fastcgi;
        if (!*end || is_listener) continue;
        if (::fchown(end->get(), settings.user->uid, settings.user->gid) != 0) {
            return system_problem("cannot give a pipe to --user");
        }
    }
    return {};
}

std::size_t unread_bytes(int pipe) {
    int count = 0;
    return ::ioctl(pipe, FIONREAD, &count) == 0 ? static_cast<std::size_t>(count) : 0;
}

}  // namespace procpool::worker
