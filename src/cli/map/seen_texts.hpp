#pragma once

#include "base/pinned.hpp"
#include "sqlite/database.hpp"

namespace procpool::cli {

// Which texts this run has met. The input has no limit, so all but a few megabytes of them are in a
// temporary file.
class SeenTexts : Pinned {
public:
    struct Seen {
        std::int64_t count;  // Including this one.
        std::int64_t first_line;
    };

    SeenTexts();
    Seen note(std::string_view text, std::size_t line);

private:
    sqlite::Database database_;
    sqlite::Statement insert_;
    sqlite::Statement count_;
};

}  // namespace procpool::cli
