#include <fmt/format.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#include "base/text.hpp"
#include "worker/preload/inspection.hpp"
#include "worker/proc_files.hpp"
#include "worker/procfs.hpp"

namespace procpool::worker {
namespace {

struct stat file_at(pid_t pid, std::uint64_t fd) {
    struct stat file {};
    ::stat(fmt::format("/proc/{}/fd/{}", pid, fd).c_str(), &file);
    return file;
}

// The kernel restarts these after a signal's handler, on whatever the descriptor is by then.
bool takes_from(pid_t pid, const SystemCall& call, FileId work) {
    if (!call.is({SYS_read, SYS_readv, SYS_splice, SYS_accept, SYS_accept4})) return false;
    const struct stat file = file_at(pid, call.arguments[0]);
    return FileId{file.st_dev, file.st_ino} == work;
}

bool is_in_epoll(const SystemCall& call) {
#ifdef SYS_epoll_wait
    if (call.is({SYS_epoll_wait})) return true;
#endif
    return call.is({SYS_epoll_pwait});
}

bool is_in_poll(const SystemCall& call) {
#ifdef SYS_poll
    if (call.is({SYS_poll, SYS_select})) return true;
#endif
    return call.is({SYS_ppoll, SYS_pselect6});
}

bool epoll_follows(pid_t pid, std::uint64_t poller, FileId work) {
    // The device is numbered as within the kernel.
    const auto device = major(work.device) << 20U | minor(work.device);
    return contains(read_proc_file(pid, fmt::format("fdinfo/{}", poller)),
                    fmt::format(" ino:{:x} sdev:{:x}\n", work.inode, device));
}

bool catches_freeze_signal(pid_t pid) {
    return (proc_field(read_proc_file(pid, "status"), "SigCgt", 16) >> (shim::freeze_signal - 1) &
            1U) != 0;
}

}  // namespace

std::string name_of(pid_t pid) { return quote(chomp(read_proc_file(pid, "comm"))); }

Problem refuse_wrapper(pid_t wrapper, pid_t child) {
    return {fmt::format(
        "is not alone in its process group: it is {}, and its child {} waits for work; in --shell "
        "or a script, start the program with exec, and not in a pipeline",
        name_of(wrapper), name_of(child))};
}

Result<Glimpse> look_at_template(pid_t pid, FileId work) {
    using Kind = Glimpse::Kind;
    const SystemCall call(pid);
    if (takes_from(pid, call, work)) {
        // The runtime of Go catches every signal, so that alone proves nothing.
        const bool mapped = contains(read_proc_file(pid, "maps"), shim::image_name);
        return Glimpse{Kind::waiting, call.stack, mapped && catches_freeze_signal(pid)};
    }
    if (is_in_epoll(call) && epoll_follows(pid, call.arguments[0], work)) {
        return Problem{
            "waits for work in an event loop, as Node does, and not in a read or an accept, so it "
            "cannot be forked; leave out --preload, and keep workers warm with --spares"};
    }
    for (const pid_t child : near_family(pid)) {
        if (child == pid || !takes_from(child, SystemCall(child), work)) continue;
        return refuse_wrapper(pid, child);
    }
    const bool polling = is_in_poll(call) || is_in_epoll(call);
    const bool hidden = call.error != 0;
    const Kind kind = hidden ? Kind::hidden : polling ? Kind::polling : Kind::busy;
    return Glimpse{kind, 0, catches_freeze_signal(pid)};
}

}  // namespace procpool::worker
