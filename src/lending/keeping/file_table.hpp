#pragma once

#include "lending/keeping/kept_file.hpp"
#include "lending/keeping/kept_table.hpp"

namespace procpool::lending {

// The rows of the file of kept calls. procpool(7) gives the format.
class FileTable final : public KeptTable {
public:
    // It has begun a transaction, and checked every row.
    explicit FileTable(const std::string& path);

    KeptFile& file() { return file_; }

    void begin() override { file_.begin(); }
    void commit() override { file_.commit(); }
    void roll_back() override { file_.roll_back(); }
    bool has_room() override { return file_.has_room(); }

    std::optional<KeptEntry> with_id(KeptId id) override;
    std::optional<KeptEntry> with_key(const std::string& key) override;
    std::optional<KeptEntry> with_token(const std::string& token) override;
    std::optional<KeptEntry> first_to_expire() override;
    void for_each(const std::function<void(const KeptEntry&)>& visit) override;

    void add(const KeptEntry& entry) override;
    void update(const KeptEntry& entry) override;
    void erase(KeptId id) override;

    void put_order(KeptId id, const Order& order) override;
    std::optional<Order> order(KeptId id) override;
    void put_outcome(KeptId id, const SharedAnswer& outcome) override;
    SharedAnswer outcome(KeptId id) override;

private:
    // One table of the file. Each row begins with a call's id, and ends with its own checksum.
    struct Rows {
        Rows(sqlite::Database& database, std::string_view name, std::string_view columns);

        std::string marks;  // In SQL, a parameter for each column but the checksum.
        sqlite::Statement add;
        sqlite::Statement select;
        sqlite::Statement erase;
    };

    void erase_order(KeptId id);

    KeptFile file_;
    Rows calls_;
    Rows requests_;
    Rows parameters_;
    Rows outcomes_;
    sqlite::Statement with_key_;
    sqlite::Statement with_token_;
    sqlite::Statement first_to_expire_;
    sqlite::Statement rename_;
    sqlite::Statement advance_;
};

}  // namespace procpool::lending
