#include "supervisor/working_directory.hpp"

#include <cstdlib>
#include <memory>

namespace procpool::supervisor {

WorkingDirectory::WorkingDirectory() {
    // That is $PWD, if it names this directory, and else the path without symlinks.
    const std::unique_ptr<char, void (*)(void*)> name(::get_current_dir_name(), std::free);
    if (name) name_ = name.get();
}

void WorkingDirectory::follow() {
    before_ = Fd(::open(".", O_PATH | O_CLOEXEC));
    if (::chdir(name_.c_str()) != 0) before_.close();
}

void WorkingDirectory::go_back() {
    if (before_ && ::fchdir(before_.get()) == 0) before_.close();
}

}  // namespace procpool::supervisor
