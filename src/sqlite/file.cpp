#include "sqlite/file.hpp"

#include <fmt/format.h>
#include <sys/stat.h>
#include <sysexits.h>

#include <array>
#include <filesystem>
#include <span>

#include "base/locking.hpp"
#include "base/text.hpp"

namespace procpool::sqlite {
namespace {

[[noreturn]] void refuse(const std::string& message) { throw Fatal(EX_CONFIG, message); }

// Reads the file directly. If it is another program's database, SQLite would change it on opening,
// by recovering an interrupted transaction.
void check_header(const Fd& file, const std::string& name, const Format& format) {
    std::array<char, 100> header{};
    const ssize_t size = ::pread(file.get(), header.data(), header.size(), 0);
    if (size < 0) refuse(system_problem("cannot read " + name).message);
    if (size == 0) return;
    const auto number_at = [&](std::size_t offset) {
        std::uint32_t number = 0;
        for (const char byte : std::span(header).subspan(offset, 4)) {
            number = number << 8U | static_cast<unsigned char>(byte);
        }
        return number;
    };
    if (!std::string_view(header.data(), header.size()).starts_with("SQLite format 3") ||
        number_at(68) != format.application_id) {
        refuse(fmt::format("{} was not written by {}, or is damaged; name another file", name,
                           format.user));
    }
    if (const std::uint32_t version = number_at(60);
        version != static_cast<std::uint32_t>(format.version)) {
        refuse(fmt::format("{} has format {}, but this procpool knows only format {}", name,
                           version, format.version));
    }
}

Fd open_and_lock(const std::string& path, const std::string& name, const Format& format) {
    struct stat status {};
    if (::stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
        refuse(name + " is not a regular file");
    }
    Fd file(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, format.mode));
    if (!file) refuse(system_problem("cannot open " + name).message);
    // On a byte that SQLite never locks, so that people can query a file that is in use.
    struct flock lock {};
    lock.l_type = F_WRLCK;
    lock.l_len = 1;
    const bool locked = outwait_dying_holder([&] {
        if (::fcntl(file.get(), F_OFD_SETLK, &lock) == 0) return true;
        if (errno != EAGAIN) refuse(system_problem("cannot lock " + name).message);
        return false;
    });
    // Its last user may have removed it between the open and the lock.
    if (!locked || (::fstat(file.get(), &status) == 0 && status.st_nlink == 0)) {
        refuse(fmt::format("{} is in use by another {}", name, format.user));
    }
    check_header(file, name, format);
    return file;
}

}  // namespace

File::File(const std::string& path, std::string name, const Format& format)
    : name_(std::move(name)),
      format_(format),
      lock_(open_and_lock(path, name_, format)),
      // Absolute, or SQLite would take `:memory:` and `file:x` for something else.
      path_(std::filesystem::canonical(path)),
      had_log_(::access((path_ + "-wal").c_str(), F_OK) == 0),
      database_(path_, name_) {
    // If the file is refused, a write-ahead log that it had must stay, and one that we cause must
    // go.
    sqlite3_db_config(database_.get(), SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, had_log_ ? 1 : 0, nullptr);
}

bool File::has_tables() { return Statement(database_, "SELECT 1 FROM sqlite_schema").step(); }

void File::begin_tables(std::string_view tables) {
    database_.run(fmt::format("BEGIN; PRAGMA application_id = {}; PRAGMA user_version = {}; {}",
                              format_.application_id, format_.version, tables));
}

void File::check_structure() {
    Statement structure(database_, "PRAGMA quick_check(1)");
    if (structure.step() && structure.bytes(0) != "ok") {
        database_.fail_as_damaged(split(structure.bytes(0), '\n').back());
    }
}

void File::accept() {
    sqlite3_db_config(database_.get(), SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 0, nullptr);
}

}  // namespace procpool::sqlite
