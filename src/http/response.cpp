#include "http/response.hpp"

#include <array>
#include <charconv>
#include <ctime>

namespace procpool::http {
namespace {

void write_number(std::string& out, std::size_t number, int base = 10) {
    std::array<char, 20> digits{};
    out.append(digits.data(), std::to_chars(digits.begin(), digits.end(), number, base).ptr);
}

// It is made once in a second.
std::string_view date_header() {
    static std::time_t made_at = -1;
    static std::array<char, 64> text{};
    static std::size_t size = 0;
    if (const std::time_t now = std::time(nullptr); now != made_at) {
        made_at = now;
        std::tm parts{};
        size = std::strftime(text.data(), text.size(), "Date: %a, %d %b %Y %T GMT\r\n",
                             ::gmtime_r(&now, &parts));
    }
    return {text.data(), size};
}

// A body may be a stranger's, and must not act as a page of this origin or stay in a cache.
void write_safeguards(std::string& out, std::string_view type) {
    out +=
        "Cache-Control: no-store\r\nX-Content-Type-Options: nosniff\r\n"
        "Content-Security-Policy: default-src 'none'; style-src 'unsafe-inline'; img-src data:";
    // A browser may refuse to show a PDF in a sandbox.
    out += type == "application/pdf" ? "\r\n" : "; sandbox\r\n";
}

void begin_head(std::string& out, int status, const Manner& manner) {
    out += "HTTP/1.1 ";
    write_number(out, status);
    out.append(" ").append(reason_phrase(status)).append("\r\n").append(date_header());
    if (!manner.keep_alive) out += "Connection: close\r\n";
    if (manner.keep_alive && manner.http_1_0) out += "Connection: keep-alive\r\n";
    if (!manner.id.empty()) out.append("X-Request-Id: ").append(manner.id).append("\r\n");
    if (manner.origin.empty()) return;
    out.append("Access-Control-Allow-Origin: ").append(manner.origin);
    out +=
        "\r\nAccess-Control-Expose-Headers: Retry-After, X-Request-Id, Location, "
        "Preference-Applied\r\nVary: Origin\r\n";
}

}  // namespace

std::string_view reason_phrase(int status) {
    switch (status) {
        case 200: return "OK";
        case 201: return "Created";
        case 202: return "Accepted";
        case 204: return "No Content";
        case 400: return "Bad Request";
        case 401: return "Unauthorized";
        case 402: return "Payment Required";
        case 403: return "Forbidden";
        case 404: return "Not Found";
        case 405: return "Method Not Allowed";
        case 406: return "Not Acceptable";
        case 408: return "Request Timeout";
        case 409: return "Conflict";
        case 410: return "Gone";
        case 412: return "Precondition Failed";
        case 413: return "Content Too Large";
        case 415: return "Unsupported Media Type";
        case 417: return "Expectation Failed";
        case 422: return "Unprocessable Content";
        case 429: return "Too Many Requests";
        case 431: return "Request Header Fields Too Large";
        case 501: return "Not Implemented";
        case 502: return "Bad Gateway";
        case 503: return "Service Unavailable";
        case 504: return "Gateway Timeout";
        default: return status / 100 == 4 ? "Client Error" : "Internal Server Error";
    }
}

void write_head(std::string& out, const Response& response, const Manner& manner) {
    begin_head(out, response.status, manner);
    if (response.status != 204) {
        write_safeguards(out, response.type);
        out.append("Content-Type: ").append(response.type).append("\r\nContent-Length: ");
        write_number(out, response.body.size());
        out += "\r\n";
    }
    if (!response.location.empty()) out.append("Location: ").append(response.location) += "\r\n";
    out.append(response.headers).append("\r\n");
}

void write_stream_head(std::string& out, const Manner& manner, std::string_view type,
                       std::string_view headers) {
    begin_head(out, 200, manner);
    if (!manner.http_1_0) out += "Transfer-Encoding: chunked\r\n";
    write_safeguards(out, type);
    // The last keeps nginx from gathering the parts.
    out.append("Content-Type: ").append(type) += "\r\nX-Accel-Buffering: no\r\n";
    out.append(headers) += "\r\n";
}

void write_chunk(std::string& out, std::string_view bytes) {
    if (bytes.empty()) return;  // It would end the body.
    write_number(out, bytes.size(), 16);
    out.append("\r\n").append(bytes).append("\r\n");
}

}  // namespace procpool::http
