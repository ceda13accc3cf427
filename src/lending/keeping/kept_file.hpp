#pragma once

#include "base/time.hpp"
#include "sqlite/file.hpp"

namespace procpool::lending {

// The file of kept calls, apart from its rows: how it is opened, made durable and closed, and what
// time it is there. Any method may throw Fatal.
class KeptFile : Pinned {
public:
    // Begins a transaction, so that a file that is refused before the first commit is unchanged.
    KeptFile(const std::string& path, std::string_view own_tables);

    sqlite::Database& database() { return file_.database(); }
    // Of the digests.
    [[nodiscard]] std::uint64_t seed() const { return seed_; }
    // The file's clock goes on through restarts, and does not step with the time of day.
    [[nodiscard]] Time now() const;

    void begin();
    void commit();
    void roll_back();
    // Whether the disk has room for the reserve, which is spent when a write fails. So a disk that
    // fills up still takes the outcomes of the calls that were accepted.
    bool has_room();
    // Its last use. It is removed if it is `empty`.
    void close(bool empty);

private:
    void read_facts();
    void write_facts(bool whole);
    void empty_log();
    void spend_reserve();

    sqlite::File file_;
    std::uint64_t seed_ = 0;
    Duration clock_offset_{};
    Time facts_written_{};
    int pages_in_log_ = 0;
    bool accepted_ = false;
    Fd reserve_;  // A file without a name.
    bool has_reserve_ = false;
};

}  // namespace procpool::lending
