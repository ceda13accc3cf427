#pragma once

#include <string>

#include "base/fd.hpp"

namespace procpool::supervisor {

// The directory that the supervisor was started in, by the name that was used. If a deploy switches
// a symlink in that name, the next reload runs from the new place.
class WorkingDirectory {
public:
    WorkingDirectory();

    // Enters what the name means now. If it means nothing, the supervisor stays where it is.
    void follow();
    // Undoes that, for a reload that has changed nothing.
    void go_back();
    void stay() { before_.close(); }

private:
    std::string name_;
    Fd before_;
};

}  // namespace procpool::supervisor
