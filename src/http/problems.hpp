#pragma once

#include "base/failure.hpp"
#include "config/settings.hpp"
#include "http/response.hpp"

// Errors as responses, in the form of RFC 9457.
namespace procpool::http {

// `detail` is shown as it is, so it must not quote a worker.
Response problem(int status, Code code, std::string_view detail);
inline Response bad_request(int status, std::string_view detail) {
    return problem(status, Code::bad_request, detail);
}
Response too_large(const config::PoolSettings& pool);

// With the status of its code. A client on the network is not told a worker's stderr or traceback,
// or output that may belong to another caller.
Response problem(const Failure& failure);
// The same for the call of that id, of whose failure --private-errors may hide more.
Response problem(const Failure& failure, std::string_view id, const config::HttpSettings& settings);

}  // namespace procpool::http
