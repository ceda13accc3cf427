#include "cli/map/output_files.hpp"

#include <fmt/format.h>
#include <sys/stat.h>

#include <filesystem>

#include "base/fd.hpp"
#include "base/random.hpp"
#include "base/text.hpp"

namespace procpool::cli {
namespace {

namespace fs = std::filesystem;

fs::path folder_of(const fs::path& path) {
    return path.has_parent_path() ? path.parent_path() : ".";
}

std::string fill_in(std::string_view pattern, std::size_t line, const fs::path& text) {
    const fs::path path = text.has_filename() ? text : text.parent_path();
    return expand(pattern, {{"%{line}", std::to_string(line)},
                            {"%{parent}", folder_of(path).native()},
                            {"%{name}", path.filename().native()},
                            {"%{stem}", path.stem().native()}});
}

bool give_name(const Fd& file, const std::string& path) {
    const std::string source = fmt::format("/proc/self/fd/{}", file.get());
    return ::linkat(AT_FDCWD, source.c_str(), AT_FDCWD, path.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

}  // namespace

Outcome OutputFiles::check(std::string_view pattern) {
    const std::string example = fill_in(pattern, 1, "a/b.c");
    if (const std::size_t at = example.find("%{"); at != std::string::npos) {
        const std::string rest = example.substr(at);
        return Problem{quote(rest.substr(0, std::min(rest.find('}'), rest.size() - 1) + 1)) +
                       " is not %{line}, %{parent}, %{name} or %{stem}"};
    }
    if (fs::path(example).has_filename()) return {};
    return Problem{quote(pattern) + " names no file; give one as in out/%{stem}.txt"};
}

std::string OutputFiles::path_for(std::size_t line, std::string_view text) const {
    return fill_in(pattern_, line, text);
}

Outcome OutputFiles::assign(Job& job) {
    const std::string path = path_for(job.line, job.text);
    const auto refuse = [&](const std::string& why) {
        return Problem{fmt::format("the output {} {}", printable(path), why)};
    };
    if (path.find('\0') != std::string::npos) return refuse("has a NUL in its name");
    if (const auto seen = assigned_.note(plain_path(path), job.line); seen.count > 1) {
        return refuse(fmt::format("belongs to line {}", seen.first_line));
    }
    std::error_code error;
    if (fs::equivalent(path, job.text, error)) return refuse("is its own input");
    // Renaming would put a file in the place of a link, or of /dev/null.
    const fs::file_status status = fs::symlink_status(path, error);
    if (fs::exists(status) && !fs::is_regular_file(status)) return refuse("is not a regular file");
    if (error && error != std::errc::no_such_file_or_directory) {
        return refuse("cannot be written: " + error.message());
    }
    job.output = path;
    return {};
}

std::string plain_path(const std::string& path) {
    std::error_code error;
    const fs::path folder = fs::weakly_canonical(fs::absolute(folder_of(path), error), error);
    return error ? path : (folder / fs::path(path).filename()).string();
}

bool file_holds(const std::string& path, std::string_view bytes) {
    if (std::error_code error; fs::file_size(path, error) != bytes.size()) return false;
    const auto present = read_file(path, bytes.size());
    return present && *present == bytes;
}

int write_whole_file(const std::string& path, std::string_view bytes) {
    struct stat old {};
    const bool replaces = ::stat(path.c_str(), &old) == 0;
    if (replaces && file_holds(path, bytes)) return 0;
    const fs::path folder = folder_of(path);
    if (std::error_code error; !fs::create_directories(folder, error) && error) {
        return error.value();
    }

    // A file without a name leaves nothing behind if this process is killed. NFS has no such files.
    const std::string draft = folder / (".procpool-" + random_token());
    Fd file(::open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666));
    const bool nameless = static_cast<bool>(file);
    if (!nameless) file = Fd(::open(draft.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666));
    if (!file) return errno;
    if (replaces) ::fchmod(file.get(), old.st_mode & ACCESSPERMS);

    bool done = write_all(file.get(), bytes);
    if (done && nameless && !replaces && give_name(file, path)) return 0;
    done = done && (!nameless || give_name(file, draft)) && ::close(file.release()) == 0 &&
           ::rename(draft.c_str(), path.c_str()) == 0;
    if (done) return 0;
    const int error = errno;
    ::unlink(draft.c_str());
    return error;
}

}  // namespace procpool::cli
