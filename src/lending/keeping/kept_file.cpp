#include "lending/keeping/kept_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "base/random.hpp"
#include "base/units.hpp"

namespace procpool::lending {
namespace {

constexpr sqlite::Format kept_format{
    .application_id = 0x70704b43, .version = 1, .user = "procpool serve", .mode = 0600};

constexpr std::string_view facts_table = R"(
CREATE TABLE facts (seed INTEGER, whole INTEGER, clock INTEGER, boot TEXT, uptime INTEGER,
                    time_of_day INTEGER);
)";

constexpr int most_pages_in_log = 1000;
constexpr off_t reserve_size = 8 * mebibyte;

Duration read_clock(clockid_t clock) {
    timespec time{};
    ::clock_gettime(clock, &time);
    return std::chrono::seconds(time.tv_sec) + Duration(time.tv_nsec / 1000);
}

const std::string& boot_id() {
    static const std::string id = [] {
        std::string line;
        std::ifstream("/proc/sys/kernel/random/boot_id") >> line;
        return line;
    }();
    return id;
}

}  // namespace

KeptFile::KeptFile(const std::string& path, std::string_view own_tables)
    : file_(path, path, kept_format) {
    // With the only lock, nobody else can empty the log. See `empty_log`.
    database().run("PRAGMA locking_mode = EXCLUSIVE; PRAGMA synchronous = FULL");
    if (!file_.has_tables()) {
        ::fchmod(file_.descriptor(), kept_format.mode);
        file_.begin_tables(std::string(facts_table).append(own_tables));
        sqlite::Statement(database(), "INSERT INTO facts (seed) VALUES (?)")
            .with(static_cast<std::int64_t>(random_number()))
            .step();
        write_facts(true);
        database().run("COMMIT");
    }
    file_.check_structure();
    read_facts();
    database().run("PRAGMA journal_mode = WAL; PRAGMA journal_size_limit = 8000000");
    const auto note_pages = [](void* pages, sqlite3*, const char*, int count) {
        *static_cast<int*>(pages) = count;
        return SQLITE_OK;
    };
    sqlite3_wal_hook(database().get(), note_pages, &pages_in_log_);
    const auto folder = std::filesystem::path(file_.path()).parent_path();
    reserve_ = Fd(::open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, kept_format.mode));
    begin();
}

void KeptFile::read_facts() {
    sqlite::Statement facts(database(), "SELECT * FROM facts");
    if (!facts.step()) database().fail_as_damaged("it has no facts");
    if (facts.integer(1) == 0 && !file_.had_log()) {
        database().fail_as_damaged("its newest calls are in " + file_.name() +
                                   "-wal, which is missing");
    }
    seed_ = static_cast<std::uint64_t>(facts.integer(0));
    const bool same_boot = !boot_id().empty() && facts.bytes(3) == boot_id();
    const Duration passed = same_boot ? read_clock(CLOCK_BOOTTIME) - Duration(facts.integer(4))
                                      : read_clock(CLOCK_REALTIME) - Duration(facts.integer(5));
    clock_offset_ =
        Time(facts.integer(2)) + std::max(passed, Duration()) - read_clock(CLOCK_BOOTTIME);
}

void KeptFile::write_facts(bool whole) {
    facts_written_ = now();
    sqlite::Statement(
        database(), "UPDATE facts SET (whole, clock, boot, uptime, time_of_day) = (?, ?, ?, ?, ?)")
        .with(std::int64_t{whole ? 1 : 0}, facts_written_.count(), boot_id(),
              (facts_written_ - clock_offset_).count(), read_clock(CLOCK_REALTIME).count())
        .step();
}

Time KeptFile::now() const { return read_clock(CLOCK_BOOTTIME) + clock_offset_; }

void KeptFile::begin() { database().run("BEGIN"); }

void KeptFile::commit() {
    const bool writes = sqlite3_txn_state(database().get(), nullptr) == SQLITE_TXN_WRITE;
    if (writes && now() - facts_written_ > 1s) write_facts(true);
    database().run("COMMIT");
    const bool first = !std::exchange(accepted_, true);
    if (first) file_.accept();
    if (first || (writes && pages_in_log_ > most_pages_in_log)) empty_log();
}

// While it is in use, the file by itself says that it is not whole, and only its log says that it
// is. So a copy that was taken without the log cannot pass for the truth, and run calls again.
void KeptFile::empty_log() {
    try {
        write_facts(false);
        database().run("PRAGMA wal_checkpoint");
        write_facts(true);
    } catch (const Fatal&) {
        // Nothing is lost, and the next commit tries again.
        facts_written_ = -forever;
        spend_reserve();
    }
}

void KeptFile::roll_back() {
    sqlite3_exec(database().get(), "ROLLBACK", nullptr, nullptr, nullptr);
    spend_reserve();
}

bool KeptFile::has_room() {
    if (has_reserve_ || !reserve_) return true;
    // More than the reserve, or it would take back at once what it has just given up.
    const bool full = ::fallocate(reserve_.get(), 0, 0, reserve_size * 3 / 2) != 0 &&
                      (errno == ENOSPC || errno == EDQUOT);
    has_reserve_ = ::ftruncate(reserve_.get(), full ? 0 : reserve_size) == 0 && !full;
    return !full;
}

void KeptFile::spend_reserve() {
    has_reserve_ = has_reserve_ && ::ftruncate(reserve_.get(), 0) != 0;
}

void KeptFile::close(bool empty) {
    try {
        write_facts(true);
        if (!empty) return;
        database().run("PRAGMA journal_mode = DELETE");
        ::unlink(file_.path().c_str());
    } catch (const Fatal&) {
        // Then it is as it would be after a kill.
        sqlite3_db_config(database().get(), SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, nullptr);
    }
}

}  // namespace procpool::lending
