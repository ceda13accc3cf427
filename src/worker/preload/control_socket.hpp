#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "io/watch.hpp"
#include "worker/preload/fork_plan.hpp"

namespace procpool::worker {

// What a template says of itself once it is frozen.
struct Description {
    static constexpr std::size_t most_files = 16384;

    pid_t pid = 0;
    std::size_t renewed_threads = 0;  // Its runtime starts these anew in a fork.
    std::vector<OpenFile> files{};
};

// The supervisor's end of the conversation of shim_protocol.hpp.
class ControlSocket : Pinned {
public:
    struct Callbacks {
        io::Callback missed;
        std::function<void(Result<Description>)> frozen;
        io::Callback closed;
    };

    ControlSocket(io::Loop& loop, Callbacks callbacks);

    // Returns the template's end. `for_runner` if the template will call the shim by itself.
    Result<Fd> open(bool for_runner);
    void close() { socket_.close(); }
    explicit operator bool() const { return static_cast<bool>(socket_); }

    // What a fork has of its own; see shim::Order.
    struct Belongings {
        std::string_view temp_directory;
        std::string_view home;
        std::string_view directory;
        std::string_view template_directory;
        const sandbox::kernel::Filter* filter = nullptr;
    };
    Outcome order(const Belongings& own, const std::vector<shim::Change>& changes,
                  const std::vector<shim::Mapping>& mappings, const std::vector<int>& enclosures);

private:
    void read();
    void take(shim::Message kind, std::string_view fields);

    Callbacks callbacks_;
    io::Watch socket_;
    Description description_;
};

}  // namespace procpool::worker
