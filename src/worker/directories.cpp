#include "worker/directories.hpp"

#include <sys/file.h>
#include <sys/stat.h>

#include <filesystem>
#include <thread>

#include "base/socket_path.hpp"

namespace procpool::worker {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view root_prefix = "procpool-run.";

// A worker may leave directories that their owner cannot empty.
void make_writable(const fs::path& tree) {
    std::error_code error;
    for (fs::recursive_directory_iterator entry(tree, error), end; !error && entry != end;
         entry.increment(error)) {
        if (!fs::is_directory(entry->symlink_status(error))) continue;
        fs::permissions(*entry, fs::perms::owner_all, fs::perm_options::add, error);
    }
}

// Tries again for a while, since a dying process may still be adding files.
void remove_tree(const fs::path& tree) {
    std::error_code error;
    for (int tries = 0; fs::remove_all(tree, error), error && tries < 20; ++tries) {
        if (error == std::errc::permission_denied && ::geteuid() != 0) make_writable(tree);
        std::this_thread::sleep_for(10ms);
    }
}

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

Directories::Directories(io::Loop& loop) : removals_(loop) {
    std::error_code error;
    for (fs::directory_iterator entry(temp_directory(), error), end; !error && entry != end;
         entry.increment(error)) {
        if (!entry->path().filename().native().starts_with(root_prefix)) continue;
        if (const Fd abandoned = lock(entry->path().c_str())) remove_tree(*entry);
    }
}

Directories::~Directories() {
    removals_.finish();
    if (lock_) remove_tree(root_);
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

Result<std::string> Directories::make(const std::optional<config::User>& owner) {
    // Through the descriptor: if a cleaner removed the root, its name may now be someone else's.
    const std::string name = std::to_string(++made_);
    const auto make_one = [&] { return ::mkdirat(lock_.get(), name.c_str(), 0700) == 0; };
    bool made = lock_ && make_one();
    if (!made && (!lock_ || errno == ENOENT)) {
        if (const auto root = make_root(); !root) return root.problem();
        made = make_one();
    }
    const std::string path = root_ + "/" + name;
    if (!made || (owner && ::fchownat(lock_.get(), name.c_str(), owner->uid, owner->gid, 0) != 0)) {
        return system_problem("cannot make " + path);
    }
    return path;
}

void Directories::remove(const std::string& directory) {
    if (removals_.pending() < most_removals) removals_.run([directory] { remove_tree(directory); });
}

}  // namespace procpool::worker
