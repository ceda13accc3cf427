#include "http/problems.hpp"

#include "base/text.hpp"
#include "base/units.hpp"
#include "io/json.hpp"
#include "worker/marks.hpp"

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

std::string_view before(std::string_view text, std::string_view mark) {
    return text.substr(0, text.find(mark));
}

std::string_view without_stderr_or_details(std::string_view message) {
    message = before(before(message, worker::stderr_mark), worker::details_mark);
    return message.substr(0, message.find(':', message.find(worker::wrote_mark)));
}

// Of "worker 7 failed: KeyError: 'name'", all but the exception's message.
std::string_view up_to_exception_type(std::string_view message) {
    const std::size_t first = message.find(": ");
    if (first == std::string_view::npos) return message;
    return message.substr(0, message.find_first_of(":(\"'", first + 1));
}

std::string_view public_detail(const Error& error, bool of_whole_batch) {
    const std::string_view detail =
        std::string_view(error.what()).substr(name(error.code()).size() + 1);
    switch (error.code()) {
        case Code::bad_request:
        case Code::no_pool: return detail;
        // The summary of an exception, or the line of a reply that failed, is this caller's own.
        case Code::failed:
            return of_whole_batch ? up_to_exception_type(without_stderr_or_details(detail))
                                  : without_stderr_or_details(detail);
        case Code::bad_reply:
            return "the worker's output was not one reply to this request; the log says more";
        case Code::unavailable:
            return "the pool's workers fail before they take a request; the log says why";
        default: return without_worker_text(detail);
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

Response problem(const Error& error, bool of_whole_batch) {
    return problem(status_of(error.code()), error.code(), public_detail(error, of_whole_batch));
}

std::string_view without_worker_text(std::string_view message) {
    return trim(before(without_stderr_or_details(message), "\""));
}

}  // namespace procpool::http
