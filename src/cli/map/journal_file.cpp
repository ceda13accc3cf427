#include "cli/map/journal_file.hpp"

#include <fmt/format.h>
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

constexpr sqlite::Format format{0x70706d6a /* "ppmj" */, 1, "map", 0666};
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

}  // namespace

JournalFile::JournalFile(const std::string& path, const std::string& identity)
    : file_(path, "the journal " + printable(path), format), database_(file_.database()) {
    sqlite3_busy_timeout(database_.get(), patience_with_other_users_ms);
    if (file_.has_tables()) {
        check_identity(identity);
        check_rows();
    } else {
        create(identity);
    }
    file_.accept();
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
        if (!told) complain("waiting for a query of " + file_.name() + " to end");
        std::this_thread::sleep_for(100ms);
    }
}

void JournalFile::create(const std::string& identity) {
    file_.begin_tables(tables);
    Statement(database_, "INSERT INTO source VALUES (?)").with(std::string_view(identity)).step();
    database_.run("COMMIT");
}

void JournalFile::check_identity(const std::string& identity) {
    Statement source(database_, "SELECT identity FROM source");
    if (!source.step()) database_.fail_as_damaged("it names no source");
    if (same_source(source.bytes(0), identity)) return;
    throw Fatal(EX_CONFIG,
                fmt::format("{} holds the replies of {}, not of {}; name another file",
                            file_.name(), printable(source.bytes(0)), printable(identity)));
}

void JournalFile::check_rows() {
    file_.check_structure();
    Statement row(database_, "SELECT request, repeat, digest, reply, checksum FROM outcomes");
    for (; row.step(); was_empty_ = false) {
        if (row_checksum(row.bytes(0), row.integer(1), row.bytes(2), row.bytes(3)) !=
            row.integer(4)) {
            database_.fail_as_damaged("the row of " + quote(row.bytes(0)) + " has changed");
        }
    }
}

bool JournalFile::includes(const std::string& path) const {
    if (!contains(path, std::filesystem::path(file_.path()).filename().native())) return false;
    const std::string plain = plain_path(path);
    return plain == file_.path() || plain == file_.path() + "-wal" ||
           plain == file_.path() + "-shm";
}

std::int64_t row_checksum(std::string_view request, std::int64_t repeat, std::string_view digest,
                          std::string_view reply) {
    return checksum_of(repeat, {request, digest, reply});
}

}  // namespace procpool::cli
