#include "cli/map/journal.hpp"

#include <fmt/format.h>

#include "base/units.hpp"
#include "cli/map/digest.hpp"
#include "cli/output.hpp"

namespace procpool::cli {
namespace {

constexpr std::size_t largest_row = 900 * mebibyte;  // SQLite takes 10^9 bytes.

std::string_view or_null(const std::string& text) {
    return text.empty() ? std::string_view() : text;
}

}  // namespace

Journal::Journal(const std::string& path, const std::string& identity, bool textual)
    : file_(path, identity),
      textual_(textual),
      select_(file_.database(), R"(
          SELECT reply, checksum, error FROM outcomes
          WHERE request = ? AND repeat = ? AND digest IS ? AND (error IS NULL OR ?))"),
      insert_(file_.database(), R"(
          INSERT OR IGNORE INTO outcomes (request, repeat, line, digest, error, checksum, reply)
          VALUES (?, ?, ?, ?, ?, ?, ?))"),
      // A file that could not be read this time keeps the reply that it had.
      update_(file_.database(), R"(
          UPDATE outcomes SET line = ?3, digest = ?4, error = ?5, checksum = ?6, reply = ?7
          WHERE request = ?1 AND repeat = ?2
              AND (error IS NOT NULL OR ?5 IS NULL OR ?4 IS NOT NULL))") {}

void Journal::number(Job& job) { job.repeat = seen_.note(job.text, job.line).count; }

bool Journal::recall(Job& job, bool failures_too) {
    if (job.content) job.digest = digest_of(*job.content);
    if (file_.was_empty() || job.text.size() > largest_row) return false;
    begin();  // Outside a transaction, each lookup would take and drop a lock.
    if (!select_
             .with(std::string_view(job.text), job.repeat, or_null(job.digest),
                   std::int64_t{failures_too ? 1 : 0})
             .step()) {
        return false;
    }
    std::string reply(select_.bytes(0));
    const std::int64_t checksum = select_.integer(1);
    std::string error(select_.bytes(2));
    select_.reset();
    if (checksum != row_checksum(job.text, job.repeat, job.digest, reply)) {
        file_.database().fail_as_damaged("its index leads to the wrong row");
    }
    job.reply = std::move(reply);
    job.error = std::move(error);
    return true;
}

void Journal::record(const Job& job) {
    if (job.text.size() + job.reply.size() > largest_row) {
        return complain(
            fmt::format("warning: line {} and its reply are over {}, which is too much "
                        "for the journal",
                        job.line, format_size(largest_row)));
    }
    begin();
    const auto write = [&](auto reply) {
        // Not an upsert, for which SQLite would prepare to undo each row.
        for (sqlite::Statement* statement : {&insert_, &update_}) {
            statement->with(std::string_view(job.text), job.repeat,
                            static_cast<std::int64_t>(job.line), or_null(job.digest),
                            or_null(job.error),
                            row_checksum(job.text, job.repeat, job.digest, job.reply), reply);
            statement->step();
            if (sqlite3_changes(file_.database().get()) == 1) return;
        }
    };
    if (job.failed()) return write(std::string_view());
    textual_ ? write(std::string_view(job.reply)) : write(sqlite::Blob{job.reply});
}

std::optional<std::string> Journal::owner_of_output(const Job& job, const OutputFiles& outputs) {
    if (file_.was_empty() || !outputs.go_by_text()) return {};
    const std::string path = outputs.path_for(job.line, job.text);
    if (::access(path.c_str(), F_OK) != 0) return {};
    begin();
    if (!rivals_) index_outputs(outputs);
    const std::string plain = plain_path(path);
    rivals_->with(sqlite::Blob{plain}, std::string_view(job.text), job.repeat);
    // The journal does not say where a reply went, and the pattern may have changed since.
    std::optional<std::string> owner;
    while (!owner && rivals_->step()) {
        const std::string reply(rivals_->bytes(1));
        if (file_holds(path, textual_ ? as_line(reply) : reply)) owner = rivals_->bytes(0);
    }
    rivals_->reset();
    return owner;
}

void Journal::index_outputs(const OutputFiles& outputs) {
    sqlite::Database& database = file_.database();
    database.run(
        "CREATE TEMP TABLE outputs (path BLOB, row INTEGER, PRIMARY KEY (path, row)) WITHOUT "
        "ROWID");
    sqlite::Statement add(database, "INSERT INTO outputs VALUES (?, ?)");
    sqlite::Statement rows(database, "SELECT request, rowid FROM outcomes WHERE error IS NULL");
    while (rows.step()) {
        const std::string path = plain_path(outputs.path_for(0, rows.bytes(0)));
        add.with(sqlite::Blob{path}, rows.integer(1)).step();
    }
    rivals_.emplace(database, R"(
        SELECT request, reply FROM outputs JOIN outcomes ON outcomes.rowid = row
        WHERE path = ?1 AND request != ?2 AND error IS NULL
            AND reply IS NOT (SELECT reply FROM outcomes WHERE request = ?2 AND repeat = ?3))");
}

// Immediate, since a transaction that has only read cannot wait to write.
void Journal::begin() {
    if (!std::exchange(in_transaction_, true)) file_.database().run("BEGIN IMMEDIATE");
}

Duration Journal::until_due() const {
    if (!in_transaction_) return forever;
    const auto passed = std::chrono::ceil<Duration>(Clock::now() - last_commit_);
    return std::max(Duration(), commit_interval - passed);
}

void Journal::commit() {
    if (std::exchange(in_transaction_, false)) file_.database().run("COMMIT");
    last_commit_ = Clock::now();
}

}  // namespace procpool::cli
