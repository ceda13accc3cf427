#include "http/problems.hpp"

#include "base/text.hpp"
#include "base/units.hpp"
#include "io/json.hpp"

namespace procpool::http {
namespace {

int status_of(Code code) {
    switch (code) {
        case Code::bad_request: return 400;
        case Code::pending: return 202;
        case Code::no_call:
        case Code::no_lease:
        case Code::no_pool: return 404;
        case Code::cancelled: return 410;
        case Code::failed: return 422;
        case Code::crashed:
        case Code::bad_reply: return 502;
        case Code::full:
        case Code::wait_timeout:
        case Code::unavailable:
        case Code::stopping: return 503;
        case Code::call_timeout: return 504;
        default: return 500;
    }
}

int status_of(const Failure& failure) {
    return failure.code == Code::rejected ? failure.status : status_of(failure.code);
}

std::string_view detail_of(const Failure& failure) {
    return failure.discreet ? *failure.discreet : failure.summary;
}

Response describe(int status, Code code, std::string_view id,
                  std::optional<std::string_view> detail, const Death& death = {},
                  const std::string& parts = {}) {
    io::Fields fields{{"title", std::string(reason_phrase(status))},
                      {"status", status},
                      {"code", std::string(name(code))}};
    if (!id.empty()) fields.emplace_back("id", std::string(id));
    if (detail) fields.emplace_back("detail", std::string(trim(*detail)));
    if (!death.reason.empty()) fields.emplace_back("reason", death.reason);
    if (death.signal != 0) fields.emplace_back("signal", death.signal);
    if (death.exit_status) fields.emplace_back("exit_status", *death.exit_status);
    if (!parts.empty() && is_utf8(parts)) fields.emplace_back("parts", parts);
    return {.status = status,
            .type = "application/problem+json",
            .body = io::to_json(fields) + '\n',
            .headers = status == 503 || status == 202 ? "Retry-After: 1\r\n" : ""};
}

}  // namespace

Response problem(int status, Code code, std::string_view detail) {
    return describe(status, code, {}, detail);
}

Response too_large(const config::PoolSettings& pool) {
    return bad_request(413,
                       "the body is over --max-request " + format_size(pool.framing.max_request));
}

Response problem(const Failure& failure) {
    return describe(status_of(failure), failure.code, {}, detail_of(failure), failure.death);
}

Response problem(const Failure& failure, std::string_view id,
                 const config::HttpSettings& settings) {
    const Code code = failure.code;
    // These two say what the caller has to mend.
    if (!settings.private_errors || code == Code::rejected || code == Code::bad_request) {
        return describe(status_of(failure), code, id, detail_of(failure), failure.death,
                        failure.parts);
    }
    return describe(code == Code::failed ? 500 : status_of(code), code, id, std::nullopt);
}

}  // namespace procpool::http
