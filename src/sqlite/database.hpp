#pragma once

#include <sqlite3.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/fatal.hpp"
#include "base/result.hpp"

// As much of SQLite as procpool uses, with owners that cannot leak. Every error is thrown as a
// Fatal, whose status is EX_CONFIG if the file is damaged.
namespace procpool::sqlite {

class Database {
public:
    // An empty path gives a temporary database. `name` is for messages.
    Database(const std::string& path, std::string name);

    void run(const std::string& statements);
    [[nodiscard]] sqlite3* get() const { return handle_.get(); }
    [[noreturn]] void fail(int code) const;
    [[noreturn]] void fail_as_damaged(std::string_view detail) const;

private:
    std::unique_ptr<sqlite3, int (*)(sqlite3*)> handle_{nullptr, sqlite3_close_v2};
    std::string name_;
};

struct Blob {
    std::string_view bytes;
};

class Statement {
public:
    Statement(const Database& database, std::string_view text);

    // Makes it ready to run with these parameters, which are not copied. A view of nothing at all
    // is NULL.
    template <class... Values> Statement& with(const Values&... values) {
        reset();
        int index = 0;
        (bind(++index, values), ...);
        return *this;
    }
    // True if that gave a row.
    bool step();
    // Lets go of the current row, and so of the database.
    void reset() { sqlite3_reset(handle_.get()); }

    // Columns of the current row, from 0.
    [[nodiscard]] std::int64_t integer(int column) const;
    [[nodiscard]] std::string_view bytes(int column) const;
    [[nodiscard]] bool is_null(int column) const;

private:
    void bind(int index, std::int64_t value);
    void bind(int index, std::string_view text);
    void bind(int index, Blob blob);
    template <class Value> void bind(int index, const std::optional<Value>& value) {
        value ? bind(index, *value) : bind(index, std::string_view());
    }
    void check(int code) const;

    const Database& database_;
    std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> handle_{nullptr, sqlite3_finalize};
};

}  // namespace procpool::sqlite
