#include "cli/map/journal_file.hpp"

#include <fmt/format.h>
#include <sys/stat.h>
#include <sysexits.h>

#include <filesystem>
#include <thread>

#include "base/text.hpp"
#include "cli/map/digest.hpp"
#include "cli/map/identity.hpp"
#include "cli/map/output_files.hpp"
#include "cli/output.hpp"

namespace procpool::cli {
namespace {

using sqlite::Statement;

constexpr std::uint32_t application_id = 0x70706d6a;  // "ppmj"
constexpr int patience_with_other_users_ms = 5000;

constexpr std::string_view tables = R"(
CREATE TABLE source (identity TEXT NOT NULL);
CREATE TABLE outcomes (
    request TEXT NOT NULL,
    repeat INTEGER NOT NULL,
    line INTEGER NOT NULL,
    digest TEXT,
    error TEXT,
    checksum INTEGER NOT NULL,
    reply BLOB,
    UNIQUE (request, repeat)
))";

[[noreturn]] void refuse(const std::string& message) { throw Fatal(EX_CONFIG, message); }

// Reads the file directly. If it is another program's database, SQLite would change it on opening,
// by recovering an interrupted transaction.
void check_header(const Fd& file, const std::string& name) {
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
        number_at(68) != application_id) {
        refuse(name + " was not written by map, or is damaged; name another file");
    }
    if (const std::uint32_t version = number_at(60); version != JournalFile::format_version) {
        refuse(fmt::format("{} has format {}, but this procpool knows only format {}", name,
                           version, JournalFile::format_version));
    }
}

Fd open_and_lock(const std::string& path, const std::string& name) {
    struct stat status {};
    if (::stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
        refuse(name + " is not a regular file");
    }
    Fd file(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
    if (!file) refuse(system_problem("cannot open " + name).message);
    // On a byte that SQLite never locks, so that people can query a journal that is in use.
    struct flock lock {};
    lock.l_type = F_WRLCK;
    lock.l_len = 1;
    if (::fcntl(file.get(), F_OFD_SETLK, &lock) != 0) {
        refuse(errno == EAGAIN ? name + " is in use by another map"
                               : system_problem("cannot lock " + name).message);
    }
    check_header(file, name);
    return file;
}

}  // namespace

JournalFile::JournalFile(const std::string& path, const std::string& identity)
    : name_("the journal " + printable(path)),
      lock_(open_and_lock(path, name_)),
      // Absolute, or SQLite would take `:memory:` and `file:x` for something else.
      path_(std::filesystem::canonical(path)),
      database_(path_, name_) {
    sqlite3_busy_timeout(database_.get(), patience_with_other_users_ms);
    // A refused file must be left as it was: a write-ahead log that it had must stay, and one that
    // we cause must go.
    const int has_log = ::access((path_ + "-wal").c_str(), F_OK) == 0 ? 1 : 0;
    sqlite3_db_config(database_.get(), SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, has_log, nullptr);
    if (Statement(database_, "SELECT 1 FROM sqlite_schema").step()) {
        check_identity(identity);
        check_rows();
    } else {
        create(identity);
    }
    sqlite3_db_config(database_.get(), SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 0, nullptr);
    use_log();
    database_.run(R"(
        PRAGMA synchronous = NORMAL;
        PRAGMA wal_autocheckpoint = 16384;
        PRAGMA cache_size = -8192)");
}

// With a write-ahead log, a commit waits neither for the disk nor for someone's query. Changing to
// that mode does wait for every query, so the file is left in it. Release 1.1.0 did not leave it
// so.
void JournalFile::use_log() {
    for (bool told = false;; told = true) {
        const int code =
            sqlite3_exec(database_.get(), "PRAGMA journal_mode = WAL", nullptr, nullptr, nullptr);
        if (code == SQLITE_OK) return;
        if (code != SQLITE_BUSY) database_.fail(code);
        if (!told) complain("waiting for a query of " + name_ + " to end");
        std::this_thread::sleep_for(100ms);
    }
}

// Before the log is in use, so that the file's own header has the id and the version.
void JournalFile::create(const std::string& identity) {
    database_.run(fmt::format("BEGIN; PRAGMA application_id = {}; PRAGMA user_version = {}; {}",
                              application_id, format_version, tables));
    Statement(database_, "INSERT INTO source VALUES (?)").with(std::string_view(identity)).step();
    database_.run("COMMIT");
}

void JournalFile::check_identity(const std::string& identity) {
    Statement source(database_, "SELECT identity FROM source");
    if (!source.step()) database_.fail_as_damaged("it names no source");
    if (same_source(source.bytes(0), identity)) return;
    refuse(fmt::format("{} holds the replies of {}, not of {}; name another file", name_,
                       printable(source.bytes(0)), printable(identity)));
}

void JournalFile::check_rows() {
    Statement structure(database_, "PRAGMA quick_check(1)");
    if (structure.step() && structure.bytes(0) != "ok") {
        database_.fail_as_damaged(split(structure.bytes(0), '\n').back());
    }
    Statement row(database_, "SELECT request, repeat, digest, reply, checksum FROM outcomes");
    for (; row.step(); was_empty_ = false) {
        if (row_checksum(row.bytes(0), row.integer(1), row.bytes(2), row.bytes(3)) !=
            row.integer(4)) {
            database_.fail_as_damaged("the row of " + quote(row.bytes(0)) + " has changed");
        }
    }
}

bool JournalFile::includes(const std::string& path) const {
    if (!contains(path, std::filesystem::path(path_).filename().native())) return false;
    const std::string plain = plain_path(path);
    return plain == path_ || plain == path_ + "-wal" || plain == path_ + "-shm";
}

std::int64_t row_checksum(std::string_view request, std::int64_t repeat, std::string_view digest,
                          std::string_view reply) {
    return checksum_of(repeat, {request, digest, reply});
}

}  // namespace procpool::cli
