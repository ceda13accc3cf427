#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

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
};

// As on the wire: FULL, WAITTIMEOUT and so on.
std::string_view name(Code code);

class Error : public std::runtime_error {
public:
    // `what()` is the code's name, a space and the detail.
    Error(Code code, std::string_view detail);
    // From the text of an error reply.
    static Error parse(std::string_view text);

    [[nodiscard]] Code code() const noexcept { return code_; }
    // Whether it is certain that no worker saw the request, and trying again might succeed.
    [[nodiscard]] bool retry_is_safe() const noexcept;

private:
    Code code_;
};

}  // namespace procpool
