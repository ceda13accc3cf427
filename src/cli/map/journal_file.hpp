#pragma once

#include "sqlite/file.hpp"

namespace procpool::cli {

// Creates a journal's file, or checks that an existing one is sound and ours, and locks it against
// another `map`. Nothing is written to a file that is refused.
class JournalFile : Pinned {
public:
    // `identity` says whose replies it holds. Throws Fatal.
    JournalFile(const std::string& path, const std::string& identity);

    sqlite::Database& database() { return database_; }
    [[nodiscard]] bool was_empty() const { return was_empty_; }
    // Whether the path names this file, or one that SQLite keeps beside it.
    [[nodiscard]] bool includes(const std::string& path) const;

private:
    void create(const std::string& identity);
    void check_identity(const std::string& identity);
    void check_rows();
    void use_log();

    sqlite::File file_;
    sqlite::Database& database_;
    bool was_empty_ = true;
};

// What the column `checksum` holds. SQLite itself does not notice a changed byte in a value.
std::int64_t row_checksum(std::string_view request, std::int64_t repeat, std::string_view digest,
                          std::string_view reply);

}  // namespace procpool::cli
