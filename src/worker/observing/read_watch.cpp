#include "worker/observing/read_watch.hpp"

#include "worker/observing/proc_files.hpp"

namespace procpool::worker {

Seen ProcReadWatch::look() const {
    for (const auto& [read, file] : reads_) {
        const SystemCall call(file);
        if (call.error != 0 || call.exited) return Seen::unknown;
        if (call.number != read.call || call.arguments[0] != read.descriptor) return Seen::busy;
        // Called from another place, it may mean another pipe: a shell redirects descriptor 0.
        if (call.stack != read.stack) return Seen::unknown;
    }
    return reads_.empty() ? Seen::unknown : Seen::waiting;
}

io::Background::Job ProcReadWatch::survey(pid_t leader, StreamNames streams, Done done) {
    return thread_.run(
        [leader, streams = std::move(streams)] { return take_survey(leader, streams); },
        [this, done = std::move(done)](const Survey& found) {
            if (found.plain) {
                reads_.clear();
                for (const Wait& read : found.waits) {
                    reads_.emplace_back(read, open_proc_file(read.thread, "syscall"));
                }
            }
            done(found);
        });
}

}  // namespace procpool::worker
