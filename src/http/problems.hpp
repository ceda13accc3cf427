#pragma once

#include "config/settings.hpp"
#include "http/response.hpp"
#include "procpool/error.hpp"

// Errors as responses, in the form of RFC 9457.
namespace procpool::http {

// `detail` is shown as it is, so it must not quote a worker.
Response problem(int status, Code code, std::string_view detail);
inline Response bad_request(int status, std::string_view detail) {
    return problem(status, Code::bad_request, detail);
}
Response too_large(const config::PoolSettings& pool);

// With the status of its code. A client on the network is not told a worker's stderr or traceback,
// or output that may belong to another caller. `of_whole_batch` says that a function's exception
// may be about another request of its batch.
Response problem(const Error& error, bool of_whole_batch = false);

// A message about a worker, up to where it begins to quote what that wrote.
std::string_view without_worker_text(std::string_view message);

}  // namespace procpool::http
