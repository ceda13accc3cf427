#pragma once

#include <set>
#include <unordered_map>

#include "lending/keeping/kept_table.hpp"

namespace procpool::lending {

// For --keep-file :memory:. It never fails.
class MemoryTable : public KeptTable {
public:
    std::optional<KeptEntry> with_id(KeptId id) override;
    std::optional<KeptEntry> with_key(const std::string& key) override;
    std::optional<KeptEntry> with_token(const std::string& token) override;
    std::optional<KeptEntry> first_to_expire() override;
    void for_each(const std::function<void(const KeptEntry&)>& visit) override;

    void add(const KeptEntry& entry) override;
    void update(const KeptEntry& entry) override;
    void erase(KeptId id) override;

    void put_outcome(KeptId id, const SharedAnswer& outcome) override;
    SharedAnswer outcome(KeptId id) override { return rows_.at(id).outcome; }

private:
    struct Row {
        KeptEntry entry{};
        SharedAnswer outcome{};
    };
    // Each name is a view of its entry's.
    using Index = std::unordered_map<std::string_view, const KeptEntry*>;

    static std::optional<KeptEntry> look_up(const Index& index, const std::string& name);
    static void rename(Index& index, KeptEntry& entry, std::string& name, const std::string& to);

    std::unordered_map<KeptId, Row> rows_;
    Index keys_;
    Index tokens_;
    std::set<std::pair<Time, KeptId>> expiries_;
};

}  // namespace procpool::lending
