#include <sys/mman.h>
#include <sys/resource.h>

#include "worker/launching/runner_memory.hpp"

namespace procpool::worker::runner_memory {

Result<Fd> make(const config::PoolSettings& settings) {
    const std::string_view runner = settings.function ? settings.function->runner.name : "";
    if (runner != "runner.py" && runner != "runner.rb") return Fd();
    rlimit largest_file{};
    ::getrlimit(RLIMIT_FSIZE, &largest_file);
    const std::size_t largest = std::max(settings.framing.max_request, settings.framing.max_reply);
    const auto size =
        static_cast<off_t>(std::min<rlim_t>(message_start + largest, largest_file.rlim_cur));
    Fd file(::memfd_create("procpool-runner", MFD_CLOEXEC | MFD_ALLOW_SEALING));
    // If the worker could shrink it, our next look at it would raise SIGBUS.
    if (file && ::ftruncate(file.get(), size) == 0 &&
        ::fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0) {
        return file;
    }
    return system_problem("cannot make a worker's shared memory");
}

}  // namespace procpool::worker::runner_memory
