#include "http/request_reader.hpp"

#include <limits>
#include <utility>

#include "base/growth.hpp"
#include "base/text.hpp"
#include "http/form.hpp"
#include "http/problems.hpp"
#include "protocol/beast.hpp"

namespace procpool::http {
namespace {

namespace beast = boost::beast;
using beast::error_code;
using beast::http::field;
using beast::http::verb;
using Text = beast::string_view;

// A request as far as it has come.
struct Request {
    Head head{};
    std::string body{};
    std::optional<std::size_t> room{};  // For the body, unless that is skipped.
    int status = 0;                     // Once something is wrong.
    std::string complaint{};

    // The first complaint stands.
    void refuse(int new_status, std::string_view why) {
        if (status != 0) return;
        status = new_status;
        complaint = why;
    }
};

// For one request.
class Parser final : public beast::http::basic_parser<true> {
public:
    explicit Parser(Request& request) : request_(request) {
        header_limit(2 * RequestReader::longest_head + 2);
        body_limit(std::numeric_limits<std::uint64_t>::max());
    }

    // Returns how much it took.
    std::size_t feed(std::string_view bytes) {
        error_code error;
        const std::size_t taken = put(boost::asio::const_buffer(bytes.data(), bytes.size()), error);
        if (error && error != beast::http::error::need_more) {
            request_.refuse(400, "this is not well-formed HTTP/1.1: " + error.message());
        }
        return taken;
    }

private:
    void on_request_impl(verb method, Text, Text target, int version, error_code&) override {
        Head& head = request_.head;
        head.method = method == verb::post      ? Method::post
                      : method == verb::get     ? Method::get
                      : method == verb::head    ? Method::head
                      : method == verb::delete_ ? Method::erase
                      : method == verb::options ? Method::options
                                                : Method::other;
        head.target.assign(target.data(), target.size());
        head.http_1_0 = version < 11;
    }

    void on_field_impl(field name, Text spelling, Text text, error_code&) override {
        if (is_header_done()) return;  // A trailer has no say.
        const std::string_view value(text.data(), text.size());
        Head& head = request_.head;
        keep_for_worker(name, {spelling.data(), spelling.size()}, value);
        if (name == field::origin) return set_once(head.origin, value);
        if (name == field::authorization) return set_once(head.authorization, value);
        if (name == field::accept) head.accept.append(value) += ',';
        // A blank is the sign of two that a proxy has joined. Clients of a Unix socket send all
        // kinds of names, and netcat's users none, so no more is asked.
        if (name == field::host && (std::exchange(has_host_, true) || contains(value, " "))) {
            request_.refuse(400, "Host must name one host, once");
        }
        if (name == field::host) head.host = value;
        if (name == field::expect && !head.http_1_0) {
            head.expects_continue = true;
            if (!same_word(value, "100-continue")) {
                request_.refuse(417, "Expect can only be 100-continue");
            }
        }
        // Beast would take such a body for the next request.
        if (name == field::transfer_encoding && (head.http_1_0 || !same_word(value, "chunked"))) {
            request_.refuse(400, "Transfer-Encoding can only be chunked, and needs HTTP/1.1");
        }
        if (name == field::content_encoding && !value.empty() && !same_word(value, "identity")) {
            request_.refuse(415, "the body cannot have a Content-Encoding");
        }
    }

    // Whether the worker wants them is not known before the call has one.
    void keep_for_worker(field name, std::string_view spelling, std::string_view value) {
        if (name == field::authorization || name == field::proxy_authorization ||
            name == field::cookie) {
            return;
        }
        Head& head = request_.head;
        if (head.method != Method::post) return;
        head.headers.append(spelling).append(1, ':').append(value) += '\n';
        if (name == field::content_type && is_form(value)) head.form_type = value;
        if (same_word(spelling, "Idempotency-Key")) head.keys.emplace_back(value);
        if (same_word(spelling, "Sec-Fetch-Site")) head.fetch_site += value;
        if (same_word(spelling, "Prefer")) {
            for (const std::string_view each : split(value, ',')) {
                const std::string_view preference = trim(each.substr(0, each.find(';')));
                head.prefers_async |= same_word(preference, "respond-async");
                head.prefers_stream |= same_word(preference, "stream");
            }
        }
        if (same_word(spelling, "X-Request-Id")) {
            head.request_id.append(head.request_id.empty() ? "" : ", ").append(value);
        }
    }

    void set_once(std::optional<std::string>& header, std::string_view value) {
        if (header) request_.refuse(400, "Origin or Authorization is given twice");
        header = value;
    }

    void on_chunk_header_impl(std::uint64_t size, Text, error_code&) override {
        if (request_.room && size > *request_.room - request_.body.size()) request_.refuse(413, "");
    }

    std::size_t on_body_impl(Text bytes, error_code&) override {
        if (!request_.room) return bytes.size();
        const std::string_view piece(bytes.data(), bytes.size());
        const auto& length = request_.head.length;
        length ? append_toward(request_.body, piece, *length)
               : append_within(request_.body, piece, *request_.room);
        return bytes.size();
    }

    std::size_t on_chunk_body_impl(std::uint64_t, Text bytes, error_code& error) override {
        return on_body_impl(bytes, error);
    }

    void on_response_impl(int, Text, int, error_code&) override {}
    void on_header_impl(error_code&) override {}
    void on_body_init_impl(const boost::optional<std::uint64_t>&, error_code&) override {}
    void on_finish_impl(error_code&) override {}
#if BOOST_VERSION >= 109000
    void on_trailer_field_impl(field, Text, Text, error_code&) {}
#endif

    Request& request_;
    bool has_host_ = false;
};

// The size of the head that `bytes` begin with, or 0 if its empty line has not come.
std::size_t measure_head(std::string_view bytes, std::size_t from) {
    for (; (from = bytes.find('\n', from)) != std::string_view::npos; ++from) {
        const std::string_view next = bytes.substr(from + 1);
        if (next.starts_with("\r\n")) return from + 3;
        if (next.starts_with('\n')) return from + 2;
    }
    return 0;
}

// So that a connection does not hold on to the memory of a long head.
void forget_text(Head& head) {
    for (std::string* text : {&head.target, &head.host, &head.fetch_site, &head.accept,
                              &head.request_id, &head.form_type, &head.headers}) {
        std::string().swap(*text);
    }
    head.keys.clear();
    head.origin.reset();
    head.authorization.reset();
}

std::string with_crlf(std::string_view lines) {
    std::string out;
    for (const char c : lines) c == '\n' ? out += "\r\n" : out += c;
    return out;
}

}  // namespace

struct RequestReader::State {
    Request request;
    std::optional<Parser> parser;
};

RequestReader::RequestReader() : state_(std::make_unique<State>()) {}
RequestReader::~RequestReader() = default;

RequestReader::Step RequestReader::read(std::string_view& input) {
    if (stage_ != Stage::body) return read_head(input);
    const Step step = read_body(input);
    return step == Step::body && !state_->request.room ? read_head(input) : step;
}

// The parser is given only whole heads, so that the limit is the same however they are split.
RequestReader::Step RequestReader::read_head(std::string_view& input) {
    auto& [request, parser] = *state_;
    if (stage_ == Stage::between) {
        // Some clients send an empty line after a body.
        input.remove_prefix(std::min(input.size(), input.find_first_not_of("\r\n")));
        if (input.empty()) return Step::more;
        stage_ = Stage::head;
        searched_ = 0;
        request = {};
        // So that a client which speaks TLS does not wait for the time limit.
        if (input[0] == '\x16') request.refuse(400, "this is TLS, but procpool speaks plain HTTP");
    }
    const std::string_view head =
        input.substr(0, measure_head(input.substr(0, longest_head), searched_));
    if (head.empty()) {
        searched_ = input.size() - std::min<std::size_t>(input.size(), 2);
        if (input.size() >= longest_head) {
            request.refuse(431, "the head is over " + format_size(longest_head));
        }
        return request.status == 0 ? Step::more : Step::malformed;
    }
    input.remove_prefix(head.size());
    request.head.headers.reserve(head.size());
    parser.emplace(request);
    // Lines may end in LF, as from netcat, but only if all do: a proxy may read a mix otherwise.
    contains(head, "\r") ? parser->feed(head) : parser->feed(with_crlf(head));
    if (!parser->is_header_done()) request.refuse(400, "the lines of the head must end in CRLF");
    if (request.status != 0) return Step::malformed;

    request.head.keep_alive = parser->keep_alive();
    request.head.length = parser->content_length().value_or(0);
    if (parser->chunked()) request.head.length.reset();
    stage_ = Stage::body;
    return Step::head;
}

RequestReader::Step RequestReader::read_body(std::string_view& input) {
    auto& [request, parser] = *state_;
    while (request.status == 0 && !parser->is_done()) {
        if (input.empty()) return Step::more;
        const std::size_t taken =
            parser->feed(request.head.length ? input : input.substr(0, longest_head));
        input.remove_prefix(taken);
        if (taken > 0 || request.status != 0) continue;
        if (input.size() < longest_head) return Step::more;
        request.refuse(400, "a chunk's first line, or its trailers, are too long");
    }
    if (request.status != 0) return request.status == 413 ? Step::too_large : Step::malformed;
    // From here on it is charged by its size.
    if (!request.head.length) request.body.shrink_to_fit();
    stage_ = Stage::between;
    return Step::body;
}

const Head& RequestReader::head() const { return state_->request.head; }

std::string RequestReader::take_headers() {
    return std::exchange(state_->request.head.headers, {});
}

void RequestReader::keep_body(std::size_t most) {
    Request& request = state_->request;
    forget_text(request.head);
    request.room = most;
    if (request.head.length.value_or(0) > most) request.refuse(413, "");
}

void RequestReader::skip_body() {
    forget_text(state_->request.head);
    if (head().length == 0U) stage_ = Stage::between;
}

std::string_view RequestReader::body_so_far() const { return state_->request.body; }

std::string RequestReader::take_body() { return std::exchange(state_->request.body, {}); }

Response RequestReader::complaint() const {
    return bad_request(state_->request.status, state_->request.complaint);
}

std::size_t RequestReader::held() const { return memory_taken(state_->request.body); }

}  // namespace procpool::http
