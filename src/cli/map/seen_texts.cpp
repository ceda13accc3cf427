#include "cli/map/seen_texts.hpp"

#include "cli/map/digest.hpp"

namespace procpool::cli {
namespace {

// A key keeps the start of its text, so that sorted input touches few pages.
constexpr std::size_t kept_of_long_text = 96;

sqlite::Database make_table() {
    sqlite::Database database("", "a temporary file");
    database.run(R"(
        PRAGMA journal_mode = OFF;
        PRAGMA cache_size = -4096;
        CREATE TABLE seen (text BLOB PRIMARY KEY, count INTEGER, first_line INTEGER) WITHOUT ROWID;
        BEGIN)");
    return database;
}

}  // namespace

SeenTexts::SeenTexts()
    : database_(make_table()),
      insert_(database_, "INSERT OR IGNORE INTO seen VALUES (?, 1, ?)"),
      count_(database_,
             "UPDATE seen SET count = count + 1 WHERE text = ? RETURNING count, first_line") {}

SeenTexts::Seen SeenTexts::note(std::string_view text, std::size_t line) {
    std::string shortened;
    if (text.size() > kept_of_long_text) {
        text = shortened = std::string(text.substr(0, kept_of_long_text)) + digest_of(text);
    }
    const auto number = static_cast<std::int64_t>(line);
    insert_.with(sqlite::Blob{text}, number).step();
    if (sqlite3_changes(database_.get()) == 1) return {1, number};
    count_.with(sqlite::Blob{text}).step();
    const Seen seen{count_.integer(0), count_.integer(1)};
    count_.reset();
    return seen;
}

}  // namespace procpool::cli
