#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace procpool::http {

enum class Method { get, head, post, erase, options, other };

// All that matters of a request's first line and headers.
struct Head {
    Method method = Method::other;
    std::string target{};
    bool http_1_0 = false;
    bool keep_alive = false;
    std::optional<std::uint64_t> length = 0;  // Of the body; none if that is chunked.
    bool expects_continue = false;
    std::string accept{};  // All of those headers, as one list.
    std::string host{};
    std::string fetch_site{};  // All Sec-Fetch-Site headers, joined.
    std::optional<std::string> origin{};
    std::optional<std::string> authorization{};
    std::string request_id{};         // If there are several, it has blanks, and so is unfit.
    std::vector<std::string> keys{};  // Each Idempotency-Key.
    bool prefers_async = false;
    bool prefers_stream = false;
    std::string form_type{};  // The Content-Type, if that is multipart/form-data.
    std::string headers{};    // As for lending::About.
};

}  // namespace procpool::http
