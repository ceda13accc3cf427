#include "worker/launching/directories.hpp"

#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>

#include "base/socket_path.hpp"
#include "worker/launching/remove_tree.hpp"

namespace procpool::worker {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view root_prefix = "procpool-run.";
// Directories take turns, so that a large one does not keep other pools' starts waiting.
constexpr Duration removal_turn = 20ms;

// The open directory, if it is ours and nobody else has locked it.
Fd lock(const char* path) {
    Fd directory(::open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
    struct stat found {};
    const bool ours = directory && ::fstat(directory.get(), &found) == 0 &&
                      found.st_uid == ::geteuid() &&
                      ::flock(directory.get(), LOCK_EX | LOCK_NB) == 0;
    return ours ? std::move(directory) : Fd();
}

}  // namespace

Directories::Directories(io::Loop& loop, io::Log& log) : log_(log), thread_(std::in_place, loop) {}

void Directories::remove_abandoned() {
    const Time late = io::now() + 1s;
    std::error_code error;
    for (fs::directory_iterator entry(temp_directory(), error), end; !error && entry != end;
         entry.increment(error)) {
        if (!entry->path().filename().native().starts_with(root_prefix)) continue;
        const auto abandoned = std::make_shared<Fd>(lock(entry->path().c_str()));
        // The callback keeps it locked.
        if (*abandoned && !remove_tree(entry->path(), late)) remove(entry->path(), [abandoned] {});
    }
}

Directories::~Directories() {
    thread_.reset();
    if (!lock_ || remove_tree(root_, std::max(deadline_, io::now() + 1s))) return;
    log_.event({.level = io::Level::warn,
                .event = "limit",
                .message = "the stop had no time to remove all of " + root_ +
                           "; the next procpool to start will remove the rest"});
}

Outcome Directories::make_root() {
    // It gets its real name only once it is locked, or another supervisor that starts just now
    // could take it for an abandoned one.
    std::error_code error;
    const fs::path temp = fs::absolute(temp_directory(), error);
    // A cleaner may have removed that too. But one that was never there is a mistake.
    if (lock_) fs::create_directories(temp, error);
    std::string draft = temp / "procpool-new.XXXXXX";
    const std::string failure = "cannot make a directory in " + temp_directory();
    if (::mkdtemp(draft.data()) == nullptr) return system_problem(failure);
    const std::string root = temp / root_prefix += draft.substr(draft.rfind('.') + 1);
    Fd locked = lock(draft.c_str());
    // Workers of another user must be able to pass through it.
    if (!locked || ::fchmod(locked.get(), 0711) != 0 ||
        ::rename(draft.c_str(), root.c_str()) != 0) {
        const Problem problem = system_problem(failure);
        ::rmdir(draft.c_str());
        return problem;
    }
    root_ = root;
    lock_ = std::move(locked);
    return {};
}

Result<std::string> Directories::make_in_root(mode_t mode) {
    // Through the descriptor: if a cleaner removed the root, its name may now be someone else's.
    const std::string name = std::to_string(++made_);
    const auto make_one = [&] { return ::mkdirat(lock_.get(), name.c_str(), 0700) == 0; };
    bool made = lock_ && make_one();
    if (!made && (!lock_ || errno == ENOENT)) {
        if (const auto root = make_root(); !root) return root.problem();
        made = make_one();
    }
    const std::string path = root_ + "/" + name;
    if (made && (mode == 0700 || ::fchmodat(lock_.get(), name.c_str(), mode, 0) == 0)) return path;
    return system_problem("cannot make " + path);
}

Result<std::string> Directories::give(const std::string& path,
                                      const std::optional<config::User>& owner) {
    const std::string name = path.substr(root_.size() + 1);
    if (!owner ||
        ::fchownat(lock_.get(), name.c_str(), owner->uid, owner->gid, AT_SYMLINK_NOFOLLOW) == 0) {
        return path;
    }
    return system_problem("cannot make " + path);
}

Result<std::string> Directories::make(const std::optional<config::User>& owner) {
    auto path = make_in_root(0700);
    return path ? give(*path, owner) : path;
}

Result<std::string> Directories::make_in(Held& folder, const std::optional<config::User>& owner) {
    const std::string name = "/" + std::to_string(++made_);
    const auto make_one = [&] {
        return ::mkdirat(lock_.get(), (*folder + name).substr(root_.size() + 1).c_str(), 0700) == 0;
    };
    const bool known = lock_ && folder && folder_of(*folder) == root_;
    bool made = known && make_one();
    if (!made && (!known || errno == ENOENT)) {
        auto fresh = make_in_root(0711);
        if (!fresh) return fresh;
        folder = remove_later(*fresh);
        made = make_one();
    }
    return made ? give(*folder + name, owner) : system_problem("cannot make " + *folder + name);
}

Directories::Held Directories::remove_later(const std::string& directory) {
    return {new std::string(directory), [this](const std::string* path) {
                remove(*path);
                delete path;
            }};
}

void Directories::remove(const std::string& directory, io::Callback removed) {
    const auto job = removals_.emplace(removals_.end());
    *job = thread_->run([directory] { return remove_tree(directory, io::now() + removal_turn); },
                        [this, job, directory, removed = std::move(removed)](bool done) {
                            removals_.erase(job);
                            if (!done) return remove(directory, removed);
                            if (removed) removed();
                        });
}

}  // namespace procpool::worker
