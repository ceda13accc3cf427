#include "sqlite/database.hpp"

#include <fmt/format.h>
#include <sysexits.h>

#include "base/text.hpp"

namespace procpool::sqlite {

Database::Database(const std::string& path, std::string name) : name_(std::move(name)) {
    // SQLite's memory statistics take a lock for each allocation. Only the first call has an
    // effect.
    sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 0);
    sqlite3* handle = nullptr;
    const int code =
        sqlite3_open_v2(path.c_str(), &handle,
                        SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX, nullptr);
    handle_.reset(handle);
    if (code != SQLITE_OK) fail(code);
}

void Database::run(const std::string& statements) {
    const int code = sqlite3_exec(get(), statements.c_str(), nullptr, nullptr, nullptr);
    if (code != SQLITE_OK) fail(code);
}

void Database::fail(int code) const {
    std::string detail = sqlite3_errmsg(get());
    // The statements are fixed, so a plain error means that the tables are not as they were made.
    if (code == SQLITE_CORRUPT || code == SQLITE_NOTADB || code == SQLITE_ERROR) {
        fail_as_damaged(detail);
    }
    if (const int cause = sqlite3_system_errno(get()); cause != 0) {
        detail = system_problem(detail, cause).message;
    }
    throw Fatal(EX_IOERR, fmt::format("cannot use {}: {}", name_, detail));
}

void Database::fail_as_damaged(std::string_view detail) const {
    throw Fatal(EX_CONFIG, fmt::format("{} is damaged ({}); restore it, or name another file",
                                       name_, printable(detail)));
}

Statement::Statement(const Database& database, std::string_view text) : database_(database) {
    sqlite3_stmt* handle = nullptr;
    check(sqlite3_prepare_v2(database.get(), text.data(), static_cast<int>(text.size()), &handle,
                             nullptr));
    handle_.reset(handle);
}

bool Statement::step() {
    const int code = sqlite3_step(handle_.get());
    if (code != SQLITE_ROW && code != SQLITE_DONE) database_.fail(code);
    return code == SQLITE_ROW;
}

std::int64_t Statement::integer(int column) const {
    return sqlite3_column_int64(handle_.get(), column);
}

std::string_view Statement::bytes(int column) const {
    const auto* start = static_cast<const char*>(sqlite3_column_blob(handle_.get(), column));
    return {start, static_cast<std::size_t>(sqlite3_column_bytes(handle_.get(), column))};
}

bool Statement::is_null(int column) const {
    return sqlite3_column_type(handle_.get(), column) == SQLITE_NULL;
}

void Statement::bind(int index, std::int64_t value) {
    check(sqlite3_bind_int64(handle_.get(), index, value));
}

void Statement::bind(int index, std::string_view text) {
    check(sqlite3_bind_text64(handle_.get(), index, text.data(), text.size(), SQLITE_STATIC,
                              SQLITE_UTF8));
}

void Statement::bind(int index, Blob blob) {
    check(sqlite3_bind_blob64(handle_.get(), index, blob.bytes.data(), blob.bytes.size(),
                              SQLITE_STATIC));
}

void Statement::check(int code) const {
    if (code != SQLITE_OK) database_.fail(code);
}

}  // namespace procpool::sqlite
