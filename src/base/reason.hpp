#pragma once

#include <array>
#include <string_view>

namespace procpool {

// Why a worker was retired. The log, events and metrics all use these names.
enum class Reason {
    overflow,  // The pool had more workers than it needed.
    spent,     // It serves once, and has.
    max_uses,
    max_age,
    max_memory,
    reload,
    stop,          // Its pool was stopped or removed.
    exited,        // It left by itself, with status 0.
    crashed,       // It left by itself, with another status or a signal.
    start_failed,  // It could not be executed, or could not have its address.
    start_timeout,
    call_timeout,
    lease_timeout,
    drain_timeout,
    holder_died,
    holder_failed,  // It was checked in with FAIL.
    bad_reply,
    stray_output,   // It wrote to the reply stream when no reply was due.
    closed_stream,  // It closed stdin, stdout or its listener, and lived on.
    probe_failed,
    requested,  // The operator named it.
    in_doubt,   // It may owe a second reply to a request that it took for two.
    memory_limit,
    process_limit,
};

constexpr auto reason_names = std::to_array<std::string_view>(
    {"overflow",      "spent",        "max_uses",      "max_age",       "max_memory",
     "reload",        "stop",         "exited",        "crashed",       "start_failed",
     "start_timeout", "call_timeout", "lease_timeout", "drain_timeout", "holder_died",
     "holder_failed", "bad_reply",    "stray_output",  "closed_stream", "probe_failed",
     "requested",     "in_doubt",     "memory_limit",  "process_limit"});
static_assert(reason_names.size() == static_cast<std::size_t>(Reason::process_limit) + 1);

constexpr std::string_view name(Reason reason) {
    return reason_names.at(static_cast<std::size_t>(reason));
}

// Whether the pool chose to let a worker go that had done nothing wrong.
constexpr bool is_routine(Reason reason) {
    return reason == Reason::overflow || reason == Reason::spent || reason == Reason::max_uses ||
           reason == Reason::max_age || reason == Reason::max_memory || reason == Reason::reload ||
           reason == Reason::stop || reason == Reason::requested || reason == Reason::in_doubt;
}

}  // namespace procpool
