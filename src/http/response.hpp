#pragma once

#include <string>
#include <string_view>

namespace procpool::http {

// Only `body` may hold what a client or a worker wrote, unless that has been checked.
struct Response {
    int status = 200;
    std::string type{};
    std::string body{};
    std::string_view headers{};  // Any others, each with its CRLF.
    std::string location{};
};

// What a request decides about its response, whatever that says.
struct Manner {
    bool http_1_0 = false;
    bool keep_alive = false;
    bool head_only = false;
    std::string origin{};  // One of --http-origin, whose pages may read it.
    std::string id{};      // Of its call. It has passed lending::check_id.
};

constexpr std::string_view continue_response = "HTTP/1.1 100 Continue\r\n\r\n";
// What every response begins with.
constexpr std::string_view first_byte = continue_response.substr(0, 1);
constexpr std::string_view last_chunk = "0\r\n\r\n";

std::string_view reason_phrase(int status);

// These append to `out`.
void write_head(std::string& out, const Response& response, const Manner& manner);
// Its body is in chunks, or for HTTP/1.0 ends with the connection.
void write_stream_head(std::string& out, const Manner& manner, std::string_view type,
                       std::string_view headers = {});
void write_chunk(std::string& out, std::string_view bytes);

}  // namespace procpool::http
