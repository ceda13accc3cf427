#pragma once

#include <fmt/format.h>

#include <string>

#include "pool/actions.hpp"

namespace procpool::pool {

inline std::string describe(const Action& action) {
    const auto n = [](auto id) { return static_cast<std::uint64_t>(id); };
    if (const auto* a = std::get_if<Start>(&action)) {
        return fmt::format("start w{} of g{} in slot {}{}", n(a->worker), n(a->generation), a->slot,
                           a->index ? fmt::format(" as {}", *a->index) : "");
    }
    if (const auto* a = std::get_if<Grant>(&action)) {
        return fmt::format("grant t{} w{}", n(a->ticket), n(a->worker));
    }
    if (const auto* a = std::get_if<Refuse>(&action)) {
        return fmt::format("refuse t{} ({})", n(a->ticket), n(a->refusal));
    }
    if (const auto* a = std::get_if<Retire>(&action)) {
        return fmt::format("retire w{} ({}{})", n(a->worker), name(a->reason),
                           a->failed_start ? ", failed start" : "");
    }
    if (const auto* a = std::get_if<Recall>(&action))
        return fmt::format("recall w{}", n(a->worker));
    if (const auto* a = std::get_if<Evict>(&action)) return fmt::format("evict t{}", n(a->ticket));
    if (const auto* a = std::get_if<Tend>(&action)) return fmt::format("tend w{}", n(a->worker));
    if (const auto* a = std::get_if<Reloaded>(&action)) {
        return fmt::format("reloaded ({})", n(a->verdict));
    }
    if (const auto* a = std::get_if<Replaced>(&action)) {
        return fmt::format("{} w{}", a->done ? "replaced" : "cannot replace", n(a->worker));
    }
    return fmt::format("adopt g{}", n(std::get<Adopt>(action).generation));
}

}  // namespace procpool::pool
