#pragma once

#include <optional>
#include <string>

#include "base/fd.hpp"
#include "config/settings.hpp"
#include "io/loop.hpp"

namespace procpool::worker {

// The workers' private directories, under one root in the temp directory. The root is locked while
// it is in use, which is how the next supervisor knows to clear away that of a killed one.
class Directories : Pinned {
public:
    explicit Directories(io::Loop& loop);
    ~Directories();

    Result<std::string> make(const std::optional<config::User>& owner);
    // One that is not empty is removed in the background.
    void remove(const std::string& directory);

private:
    Outcome make_root();

    io::Loop& loop_;
    std::string root_;
    Fd lock_;
    std::uint64_t made_ = 0;
};

}  // namespace procpool::worker
