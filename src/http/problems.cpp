#include "http/problems.hpp"

#include "base/text.hpp"
#include "base/units.hpp"
#include "io/json.hpp"

namespace procpool::http {
namespace {

int status_of(Code code) {
    switch (code) {
        case Code::bad_request: return 400;
        case Code::no_pool: return 404;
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

}  // namespace

Response problem(int status, Code code, std::string_view detail) {
    return {.status = status,
            .type = "application/problem+json",
            .body = io::to_json({{"title", std::string(reason_phrase(status))},
                                 {"status", status},
                                 {"code", std::string(name(code))},
                                 {"detail", std::string(trim(detail))}}) +
                    '\n',
            .headers = status == 503 ? "Retry-After: 1\r\n" : ""};
}

Response too_large(const config::PoolSettings& pool) {
    return bad_request(413,
                       "the body is over --max-request " + format_size(pool.framing.max_request));
}

Response problem(const Failure& failure) {
    return problem(status_of(failure.code), failure.code,
                   failure.discreet.value_or(failure.summary));
}

}  // namespace procpool::http
