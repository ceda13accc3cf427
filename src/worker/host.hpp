#pragma once

#include <map>
#include <set>
#include <string>

#include "io/background.hpp"
#include "io/log.hpp"
#include "io/loop.hpp"
#include "worker/launching/directories.hpp"
#include "worker/launching/launcher.hpp"
#include "worker/launching/reaper.hpp"
#include "worker/launching/start_queue.hpp"
#include "worker/observing/census.hpp"
#include "worker/speaking/message_rooms.hpp"

namespace procpool::worker {

// What the workers of all pools share.
struct Host {
    io::Loop& loop;
    io::Log& log;
    Launcher launcher;
    // Destroyed after the reaper, when nothing writes to them.
    Directories directories{loop, log};
    Reaper reaper{loop};
    // The listeners of --listen, by address. The supervisor owns them.
    std::map<std::string, int> listeners{};
    std::set<std::string> ports{};  // Promised to workers, which may not have bound them yet.
    io::Background scans{loop};     // For a port, which takes as long as there are processes.
    // Of templates, whose workers should not wait for a scan.
    io::Background inspections{loop};
    io::Background surveys{loop};  // Of loop workers, for which a call may be waiting.
    io::Background stacks{loop};   // Reading one waits for the worker.
    Census census{loop};
    StartQueue starts{loop};
    MessageRooms rooms{};
};

}  // namespace procpool::worker
