#include "lending/keeping/memory_table.hpp"

#include <algorithm>

namespace procpool::lending {

std::optional<KeptEntry> MemoryTable::look_up(const Index& index, const std::string& name) {
    const auto found = index.find(name);
    return found == index.end() ? std::nullopt : std::optional(*found->second);
}

void MemoryTable::rename(Index& index, KeptEntry& entry, std::string& name, const std::string& to) {
    if (name == to) return;
    if (!name.empty()) index.erase(name);
    name = to;
    if (!name.empty()) index.emplace(name, &entry);
}

std::optional<KeptEntry> MemoryTable::with_id(KeptId id) {
    const auto found = rows_.find(id);
    return found == rows_.end() ? std::nullopt : std::optional(found->second.entry);
}

std::optional<KeptEntry> MemoryTable::with_key(const std::string& key) {
    return look_up(keys_, key);
}

std::optional<KeptEntry> MemoryTable::with_token(const std::string& token) {
    return look_up(tokens_, token);
}

std::optional<KeptEntry> MemoryTable::first_to_expire() {
    return expiries_.empty() ? std::nullopt : with_id(expiries_.begin()->second);
}

void MemoryTable::for_each(const std::function<void(const KeptEntry&)>& visit) {
    std::vector<KeptId> ids;
    ids.reserve(rows_.size());
    for (const auto& each : rows_) ids.push_back(each.first);
    std::ranges::sort(ids);
    for (const KeptId id : ids) visit(rows_.at(id).entry);
}

void MemoryTable::add(const KeptEntry& entry) {
    KeptEntry& own = rows_.emplace(entry.id, Row{entry}).first->second.entry;
    if (!own.key.empty()) keys_.emplace(own.key, &own);
    if (!own.token.empty()) tokens_.emplace(own.token, &own);
}

void MemoryTable::update(const KeptEntry& entry) {
    KeptEntry& own = rows_.at(entry.id).entry;
    rename(keys_, own, own.key, entry.key);
    rename(tokens_, own, own.token, entry.token);
    own.stage = entry.stage;
    own.bytes = entry.bytes;
    if (own.expires_at == entry.expires_at) return;
    if (own.expires_at < forever) expiries_.erase({own.expires_at, own.id});
    own.expires_at = entry.expires_at;
    if (own.expires_at < forever) expiries_.emplace_hint(expiries_.end(), own.expires_at, own.id);
}

void MemoryTable::erase(KeptId id) {
    update({.id = id});
    rows_.erase(id);
}

void MemoryTable::put_outcome(KeptId id, const SharedAnswer& outcome) {
    rows_.at(id).outcome = outcome;
}

}  // namespace procpool::lending
