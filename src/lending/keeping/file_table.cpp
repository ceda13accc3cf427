#include "lending/keeping/file_table.hpp"

#include <fmt/format.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <span>
#include <sstream>

namespace procpool::lending {
namespace {

using sqlite::Blob;
using sqlite::Statement;

constexpr std::string_view tables = R"(
CREATE TABLE calls (id INTEGER PRIMARY KEY, pool TEXT, key BLOB, digest BLOB, token TEXT,
    call_id TEXT, stage INTEGER, bytes INTEGER, keep_for INTEGER, expires_at INTEGER,
    checksum INTEGER);
CREATE UNIQUE INDEX keys ON calls (key) WHERE key IS NOT NULL;
CREATE UNIQUE INDEX tokens ON calls (token) WHERE token IS NOT NULL;
CREATE INDEX expiries ON calls (expires_at) WHERE expires_at IS NOT NULL;
CREATE TABLE requests (id INTEGER PRIMARY KEY, program TEXT, asked_at INTEGER, wait INTEGER,
    timeout INTEGER, priority INTEGER, affinity INTEGER, caller TEXT, headers BLOB,
    file_start INTEGER, file_size INTEGER, form_error TEXT, body BLOB, checksum INTEGER);
CREATE TABLE parameters (id INTEGER, in_form INTEGER, offered INTEGER, name TEXT, value TEXT,
    checksum INTEGER);
CREATE INDEX owners ON parameters (id);
CREATE TABLE outcomes (id INTEGER PRIMARY KEY, error TEXT, cause INTEGER, status INTEGER,
    type TEXT, discreet BLOB, details BLOB, output BLOB, body BLOB, checksum INTEGER);
)";

// The column `in_form`. The value of a file is "START SIZE NAME".
enum class Place { query, field, file };

Form::File read_file_place(std::string field, std::string_view value) {
    Form::File file{std::move(field), "", 0, 0};
    for (std::size_t* number : {&file.start, &file.size}) {
        std::from_chars(value.begin(), value.end(), *number);
        value.remove_prefix(value.find(' ') + 1);
    }
    file.name = value;
    return file;
}

// Each value's bytes are hashed with the sum so far. Those of a number are little-endian.
void sum_values(sqlite3_context* context, int count, sqlite3_value** values) {
    std::uint64_t sum = 0;
    for (sqlite3_value* value : std::span(values, count)) {
        const int type = sqlite3_value_type(value);
        if (type == SQLITE_INTEGER) {
            const std::uint64_t number = htole64(sqlite3_value_int64(value));
            sum = XXH3_64bits_withSeed(&number, sizeof number, sum + type);
        } else {
            const void* bytes = sqlite3_value_blob(value);
            sum = XXH3_64bits_withSeed(bytes, sqlite3_value_bytes(value), sum + type);
        }
    }
    sqlite3_result_int64(context, static_cast<std::int64_t>(sum));
}

// Returns "?1, ?2, ...", with as many as there are columns.
std::string check_rows(sqlite::Database& database, std::string_view name,
                       std::string_view columns) {
    sqlite3_create_function(database.get(), "checksum", -1, SQLITE_UTF8, nullptr, sum_values,
                            nullptr, nullptr);
    Statement wrong(database, fmt::format("SELECT 1 FROM {} WHERE checksum IS NOT checksum({})",
                                          name, columns));
    if (wrong.step()) database.fail_as_damaged(fmt::format("a row of {} has changed", name));
    std::string marks = "?1";
    for (int mark = 2; mark <= std::ranges::count(columns, ',') + 1; ++mark) {
        marks += fmt::format(", ?{}", mark);
    }
    return marks;
}

template <class Number> std::int64_t stored(Number value) {
    return static_cast<std::int64_t>(value);
}
std::int64_t stored(Duration time) { return time.count(); }

template <class Number> std::optional<std::int64_t> stored(const std::optional<Number>& value) {
    return value ? std::optional(stored(*value)) : std::nullopt;
}

template <class Value> std::optional<Value> only_if(bool wanted, Value value) {
    return wanted ? std::optional(value) : std::nullopt;
}

template <class Number> std::optional<Number> number_at(const Statement& row, int column) {
    return only_if(!row.is_null(column), static_cast<Number>(row.integer(column)));
}

std::string text_at(const Statement& row, int column) { return std::string(row.bytes(column)); }

void write_entry(Statement& statement, const KeptEntry& entry) {
    const Digest digest{htole64(entry.digest[0]), htole64(entry.digest[1])};
    std::array<char, sizeof digest> bytes{};
    std::memcpy(bytes.data(), digest.data(), bytes.size());
    statement
        .with(stored(entry.id), entry.pool, only_if(!entry.key.empty(), Blob{entry.key}),
              Blob{{bytes.data(), bytes.size()}},
              only_if(!entry.token.empty(), std::string_view(entry.token)), entry.call_id,
              stored(entry.stage), stored(entry.bytes), stored(entry.keep_for),
              only_if(entry.expires_at < forever, stored(entry.expires_at)))
        .step();
}

KeptEntry read_entry(const Statement& row) {
    Digest digest{};
    std::memcpy(digest.data(), row.bytes(3).data(), std::min(sizeof digest, row.bytes(3).size()));
    return {.id = KeptId{row.integer(0)},
            .pool = text_at(row, 1),
            .key = text_at(row, 2),
            .digest = {le64toh(digest[0]), le64toh(digest[1])},
            .token = text_at(row, 4),
            .call_id = text_at(row, 5),
            .stage = static_cast<KeptStage>(row.integer(6)),
            .bytes = static_cast<std::size_t>(row.integer(7)),
            .keep_for = Duration(row.integer(8)),
            .expires_at = number_at<Time>(row, 9).value_or(forever)};
}

Order read_order(const Statement& row) {
    Order order{
        .request = text_at(row, 12), .program = text_at(row, 1), .asked_at = Time(row.integer(2))};
    auto& [checkout, timeout, about, once, nameless_token, data] = order.options;
    if (!row.is_null(3))
        checkout.patience = {pool::Patience::Kind::named, Duration(row.integer(3))};
    timeout = number_at<Duration>(row, 4);
    checkout.priority = static_cast<pool::Priority>(row.integer(5));
    checkout.key = number_at<std::uint64_t>(row, 6);
    about.caller = row.bytes(7);
    about.headers = row.bytes(8);
    if (const auto start = number_at<std::size_t>(row, 9)) {
        about.form = Form{.file_start = *start, .file_size = *number_at<std::size_t>(row, 10)};
    }
    if (!row.is_null(11)) about.form = Problem{text_at(row, 11)};
    return order;
}

// A failure has no type, so that column holds "REASON SIGNAL [EXIT-STATUS]".
std::string death_text(const Death& death) {
    if (death.reason.empty()) return {};
    const std::string text = fmt::format("{} {}", death.reason, death.signal);
    return death.exit_status ? fmt::format("{} {}", text, *death.exit_status) : text;
}

Death read_death(const std::string& text) {
    Death death;
    std::istringstream words(text);
    if (int status = 0; words >> death.reason >> death.signal >> status) death.exit_status = status;
    return death;
}

worker::Answer read_outcome(const Statement& row) {
    if (row.is_null(1)) return worker::Reply{.bytes = text_at(row, 8), .type = text_at(row, 4)};
    return Failure{.code = Error::parse(row.bytes(1)).code(),
                   .summary = text_at(row, 8),
                   .cause = static_cast<Cause>(row.integer(2)),
                   .details = text_at(row, 6),
                   .output = text_at(row, 7),
                   .discreet = only_if(!row.is_null(5), text_at(row, 5)),
                   .status = static_cast<int>(row.integer(3)),
                   .death = read_death(text_at(row, 4))};
}

template <class Read> auto first_row(Statement& query, Read read) {
    auto value = query.step() ? std::optional(read(query)) : std::nullopt;
    query.reset();
    return value;
}

}  // namespace

FileTable::Rows::Rows(sqlite::Database& database, std::string_view name, std::string_view columns)
    : marks(check_rows(database, name, columns)),
      add(database, fmt::format("REPLACE INTO {0} VALUES ({1}, checksum({1}))", name, marks)),
      select(database, fmt::format("SELECT * FROM {} WHERE id = ? ORDER BY rowid", name)),
      erase(database, fmt::format("DELETE FROM {} WHERE id = ?", name)) {}

FileTable::FileTable(const std::string& path)
    : file_(path, tables),
      calls_(file_.database(), "calls",
             "id, pool, key, digest, token, call_id, stage, bytes, keep_for, expires_at"),
      requests_(file_.database(), "requests",
                "id, program, asked_at, wait, timeout, priority, affinity, caller, headers, "
                "file_start, file_size, form_error, body"),
      parameters_(file_.database(), "parameters", "id, in_form, offered, name, value"),
      outcomes_(file_.database(), "outcomes",
                "id, error, cause, status, type, discreet, details, output, body"),
      with_key_(file_.database(), "SELECT * FROM calls WHERE key = ?"),
      with_token_(file_.database(), "SELECT * FROM calls WHERE token = ?"),
      first_to_expire_(file_.database(),
                       "SELECT * FROM calls WHERE expires_at IS NOT NULL ORDER BY expires_at"),
      // Apart from the rest, since setting a column writes a page of its index.
      rename_(file_.database(),
              "UPDATE calls SET key = ?3, token = ?5, expires_at = ?10 "
              "WHERE id = ?1 AND (key IS NOT ?3 OR token IS NOT ?5)"),
      advance_(file_.database(),
               fmt::format("UPDATE calls SET stage = ?7, bytes = ?8, expires_at = ?10, "
                           "checksum = checksum({}) WHERE id = ?1",
                           calls_.marks)) {}

std::optional<KeptEntry> FileTable::with_id(KeptId id) {
    return first_row(calls_.select.with(stored(id)), read_entry);
}

std::optional<KeptEntry> FileTable::with_key(const std::string& key) {
    return first_row(with_key_.with(Blob{key}), read_entry);
}

std::optional<KeptEntry> FileTable::with_token(const std::string& token) {
    return first_row(with_token_.with(token), read_entry);
}

std::optional<KeptEntry> FileTable::first_to_expire() {
    return first_row(first_to_expire_, read_entry);
}

void FileTable::for_each(const std::function<void(const KeptEntry&)>& visit) {
    for (Statement all(file_.database(), "SELECT * FROM calls ORDER BY id"); all.step();) {
        visit(read_entry(all));
    }
}

void FileTable::add(const KeptEntry& entry) { write_entry(calls_.add, entry); }

void FileTable::update(const KeptEntry& entry) {
    write_entry(rename_, entry);
    write_entry(advance_, entry);
}

void FileTable::erase(KeptId id) {
    erase_order(id);
    outcomes_.erase.with(stored(id)).step();
    calls_.erase.with(stored(id)).step();
}

void FileTable::erase_order(KeptId id) {
    requests_.erase.with(stored(id)).step();
    parameters_.erase.with(stored(id)).step();
}

void FileTable::put_order(KeptId id, const Order& order) {
    const auto& [checkout, timeout, about, once, nameless_token, data] = order.options;
    const bool has_form = about.form && *about.form;
    const Form no_form;
    const Form& form = has_form ? **about.form : no_form;
    const auto form_error = about.form && !has_form
                                ? std::optional<std::string_view>(about.form->problem().message)
                                : std::nullopt;
    const bool named = checkout.patience.kind == pool::Patience::Kind::named;
    requests_.add
        .with(stored(id), order.program, stored(order.asked_at),
              only_if(named, stored(checkout.patience.limit)), stored(timeout),
              stored(checkout.priority), stored(checkout.key), about.caller, Blob{about.headers},
              only_if(has_form, stored(form.file_start)), only_if(has_form, stored(form.file_size)),
              form_error, Blob{order.request})
        .step();
    const auto add = [&](Place place, const Parameters::Parameter& each) {
        parameters_.add.with(stored(id), stored(place), stored(each.offered), each.name, each.value)
            .step();
    };
    for (const auto& each : about.parameters.list()) add(Place::query, each);
    for (const auto& each : form.fields) add(Place::field, each);
    for (const auto& [field, name, start, size] : form.files) {
        add(Place::file, {field, fmt::format("{} {} {}", start, size, name)});
    }
}

std::optional<Order> FileTable::order(KeptId id) {
    auto order = first_row(requests_.select.with(stored(id)), read_order);
    if (!order) return order;
    About& about = order->options.about;
    for (Statement& row = parameters_.select.with(stored(id)); row.step();) {
        const auto place = static_cast<Place>(row.integer(1));
        const bool offered = row.integer(2) != 0;
        if (place == Place::file) {
            (*about.form)->files.push_back(read_file_place(text_at(row, 3), row.bytes(4)));
        } else if (place == Place::field) {
            (*about.form)->fields.push_back({text_at(row, 3), text_at(row, 4), offered});
        } else if (const auto added = about.parameters.add(row.bytes(3), row.bytes(4), offered);
                   !added) {
            file_.database().fail_as_damaged(added.problem().message);
        }
    }
    return order;
}

void FileTable::put_outcome(KeptId id, const SharedAnswer& outcome) {
    erase_order(id);
    const std::string_view none;
    if (const worker::Answer& answer = *outcome) {
        outcomes_.add
            .with(stored(id), none, none, none, answer->type, none, none, none, Blob{answer->bytes})
            .step();
        return;
    }
    const Failure& failure = outcome->problem();
    const std::string death = death_text(failure.death);
    outcomes_.add
        .with(stored(id), name(failure.code), stored(failure.cause), stored(failure.status),
              death.empty() ? none : death, Blob{failure.discreet ? *failure.discreet : none},
              Blob{failure.details}, Blob{failure.output}, Blob{failure.summary})
        .step();
}

SharedAnswer FileTable::outcome(KeptId id) {
    auto outcome = first_row(outcomes_.select.with(stored(id)), read_outcome);
    if (!outcome) file_.database().fail_as_damaged("an outcome is missing");
    return std::make_shared<const worker::Answer>(std::move(*outcome));
}

}  // namespace procpool::lending
