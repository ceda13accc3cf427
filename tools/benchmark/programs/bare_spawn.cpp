// bare_spawn COUNT PROGRAM [ARG...]: the least that starting workers through libuv can cost.
// Starts COUNT copies with pipes for stdin, stdout and stderr, and prints how many there are.
// Then it closes their input and waits for them.
#include <unistd.h>
#include <uv.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <vector>

namespace {

struct Worker {
    uv_process_t process;
    std::array<int, 3> pipes;  // Our ends, by the worker's descriptor.
};

void check(int status, const char* what) {
    if (status < 0) {
        std::fprintf(stderr, "bare_spawn: %s: %s\n", what, uv_strerror(status));
        std::exit(EXIT_FAILURE);
    }
}

void start(Worker& worker, char** command) {
    std::array<uv_stdio_container_t, 3> stdio{};
    for (std::size_t fd = 0; fd < stdio.size(); ++fd) {
        std::array<uv_file, 2> ends{};
        check(uv_pipe(ends.data(), 0, 0), "pipe");
        const bool worker_reads = fd == STDIN_FILENO;
        stdio[fd].flags = UV_INHERIT_FD;
        stdio[fd].data.fd = ends[worker_reads ? 0 : 1];
        worker.pipes[fd] = ends[worker_reads ? 1 : 0];
    }

    uv_process_options_t options{};
    options.file = command[0];
    options.args = command;
    options.stdio = stdio.data();
    options.stdio_count = static_cast<int>(stdio.size());
    options.exit_cb = [](uv_process_t* process, int64_t /*status*/, int /*signal*/) {
        uv_close(reinterpret_cast<uv_handle_t*>(process), nullptr);
    };
    check(uv_spawn(uv_default_loop(), &worker.process, &options), command[0]);

    for (const auto& theirs : stdio) close(theirs.data.fd);
}

}  // namespace

int main(int argc, char** argv) {
    if (argc < 3) {
        std::fputs("usage: bare_spawn COUNT PROGRAM [ARG...]\n", stderr);
        return EXIT_FAILURE;
    }
    std::vector<Worker> workers(std::strtoul(argv[1], nullptr, 10));
    for (auto& worker : workers) start(worker, argv + 2);
    std::printf("%zu\n", workers.size());
    std::fflush(stdout);

    for (const auto& worker : workers) close(worker.pipes[STDIN_FILENO]);
    return uv_run(uv_default_loop(), UV_RUN_DEFAULT);
}
