#pragma once

#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

#include "procpool/value.hpp"

namespace procpool {

enum class Code {
    // No worker saw the request.
    full,
    wait_timeout,
    unavailable,
    stopping,
    // It may have run.
    crashed,
    call_timeout,
    failed,
    bad_reply,
    // The caller's mistake.
    bad_request,
    no_pool,
    no_lease,
    denied,
    other,
    // From the client, not the supervisor.
    no_supervisor,  // Nothing was sent.
    disconnected,   // The request may have run.
    // The worker found a mistake in the request.
    rejected,
    // Of a kept call.
    pending,
    no_call,
    cancelled,  // It may have run.
};

// What a program may decide by, beyond the code.
enum class Cause {
    none,
    batch,         // Another call of the same batch may have brought it about.
    max_buffered,  // The supervisor had no room.
};

// As on the wire: FULL, WAITTIMEOUT and so on.
std::string_view name(Code code);
std::string_view name(Cause cause);

class Error : public std::runtime_error {
public:
    // `what()` is the code's name, a space and the detail.
    Error(Code code, std::string_view detail);
    // From the text of an error reply.
    static Error parse(std::string_view text);
    // From an error reply, with the fields that follow EXPLAIN if it has them.
    static Error from(const Value& reply);

    [[nodiscard]] Code code() const noexcept { return code_; }
    // Whether it is certain that no worker saw the request, and trying again might succeed.
    [[nodiscard]] bool retry_is_safe() const noexcept;
    [[nodiscard]] Cause cause() const;
    // The parts of `what()`, as they were written: one line, a traceback, and the end of the
    // worker's stderr.
    [[nodiscard]] std::string_view summary() const;
    [[nodiscard]] std::string_view details() const { return field("details"); }
    [[nodiscard]] std::string_view worker_stderr() const { return field("stderr"); }
    // If a worker was lost with the call: why, as in the log, and its signal or its exit status.
    [[nodiscard]] std::string_view reason() const { return field("reason"); }
    [[nodiscard]] std::optional<int> signal() const { return number("signal"); }
    [[nodiscard]] std::optional<int> exit_status() const { return number("exit_status"); }

private:
    [[nodiscard]] std::string_view field(std::string_view key) const;
    [[nodiscard]] std::optional<int> number(std::string_view key) const;

    Code code_;
    std::shared_ptr<const Value> fields_;  // Shared, since copying an exception must not throw.
};

}  // namespace procpool
