#pragma once

#include <sys/types.h>

#include "base/fd.hpp"
#include "base/pinned.hpp"
#include "sqlite/database.hpp"

namespace procpool::sqlite {

// One kind of file that procpool writes.
struct Format {
    std::uint32_t application_id;
    int version;
    std::string_view user;  // For messages: what writes such a file.
    mode_t mode;
};

// Opens or creates such a file, and locks it against another writer. It refuses one that is in use
// or is not of that format. Its owner checks the content, and then calls `accept`. A file that is
// refused before that is left as it was.
class File : Pinned {
public:
    // `name` is for messages. Throws Fatal.
    File(const std::string& path, std::string name, const Format& format);

    Database& database() { return database_; }
    [[nodiscard]] const std::string& name() const { return name_; }
    [[nodiscard]] const std::string& path() const { return path_; }
    [[nodiscard]] int descriptor() const { return lock_.get(); }
    // Whether a write-ahead log lay beside it.
    [[nodiscard]] bool had_log() const { return had_log_; }

    [[nodiscard]] bool has_tables();
    // Begins the transaction that makes them. It must end before a write-ahead log is in use, so
    // that the file's own header names the format.
    void begin_tables(std::string_view tables);
    void check_structure();
    void accept();

private:
    std::string name_;
    Format format_;
    // It is closed last, since closing any descriptor of a file drops SQLite's locks on it.
    Fd lock_;
    std::string path_;
    bool had_log_;
    Database database_;
};

}  // namespace procpool::sqlite
