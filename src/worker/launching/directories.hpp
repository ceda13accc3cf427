#pragma once

#include <list>
#include <memory>
#include <optional>
#include <string>

#include "base/fd.hpp"
#include "base/pinned.hpp"
#include "config/settings.hpp"
#include "io/background.hpp"
#include "io/log.hpp"

namespace procpool::worker {

// The workers' private directories, under one root in the temp directory. The root is locked while
// it is in use, which is how the next supervisor knows to clear away that of a killed one.
class Directories : Pinned {
public:
    // A directory that is removed when the last copy of this goes.
    using Held = std::shared_ptr<const std::string>;

    Directories(io::Loop& loop, io::Log& log);
    ~Directories();

    // The roots of killed supervisors. What takes more than a second goes on in the background.
    void remove_abandoned();
    // What the destructor has not removed by then, or in a second, is left to the next supervisor.
    void set_deadline(Time deadline) { deadline_ = deadline; }

    Result<std::string> make(const std::optional<config::User>& owner);
    // The same, in a folder that is made if it is not there.
    Result<std::string> make_in(Held& folder, const std::optional<config::User>& owner);
    // In the background: even an empty one is slow to go, if it once was large.
    void remove(const std::string& directory, io::Callback removed = {});
    // The same, once nobody holds the result.
    Held remove_later(const std::string& directory);

private:
    Outcome make_root();
    Result<std::string> make_in_root(mode_t mode);
    Result<std::string> give(const std::string& path, const std::optional<config::User>& owner);

    io::Log& log_;
    std::optional<io::Background> thread_;
    std::list<io::Background::Job> removals_;
    Time deadline_ = forever;
    std::string root_;
    Fd lock_;
    std::uint64_t made_ = 0;
};

inline std::string folder_of(const std::string& directory) {
    return directory.substr(0, directory.rfind('/'));
}

}  // namespace procpool::worker
