#pragma once

#include <future>
#include <optional>
#include <string>
#include <vector>

#include "base/fd.hpp"
#include "base/pinned.hpp"
#include "config/settings.hpp"

namespace procpool::worker {

// The workers' private directories, under one root in the temp directory. The root is locked while
// it is in use, which is how the next supervisor knows to clear away that of a killed one.
class Directories : Pinned {
public:
    Directories();
    ~Directories();

    Result<std::string> make(const std::optional<config::User>& owner);
    // One that is not empty is removed in the background.
    void remove(const std::string& directory);

private:
    Outcome make_root();

    std::vector<std::future<void>> removals_;
    std::string root_;
    Fd lock_;
    std::uint64_t made_ = 0;
};

}  // namespace procpool::worker
