#include "gateway/exchange.hpp"

#include <limits>
#include <optional>

#include "base/byte_queue.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "protocol/beast.hpp"

namespace procpool::gateway {
namespace {

namespace beast = boost::beast;
using beast::error_code;
using beast::http::field;
using beast::http::verb;
using Text = beast::string_view;

// Also for the line before a chunk, and the trailers after the last.
constexpr std::size_t longest_head = 64 * kibibyte;
constexpr std::size_t longest_label = 256;

// Follows one message. It keeps only a head, or a chunk's first line, that is incomplete.
template <bool IsRequest> class Message final : public beast::http::basic_parser<IsRequest> {
public:
    Message() {
        this->header_limit(2 * longest_head);
        this->body_limit(std::numeric_limits<std::uint64_t>::max());
    }

    // Returns how many of the bytes are the message's.
    std::size_t follow(std::string_view bytes) {
        std::size_t left = 0;
        partial_.parse_with(bytes, [&](std::string_view& input) {
            while (!lost && !this->is_done() && !input.empty() && step(input)) {
            }
            if (this->is_done() && !lost) left = input.size();
            if (this->is_done() || lost) input = {};
        });
        return bytes.size() - left;
    }

    bool lost = false;  // Its end cannot be known.
    verb method = verb::unknown;
    std::string label;
    int status = 0;

private:
    // False if more has to come first.
    bool step(std::string_view& input) {
        std::string_view piece = input.substr(0, longest_head);
        // The parser gets only whole heads, so that it judges them the same however they are split.
        if (!this->is_header_done()) {
            const std::size_t end = piece.find("\r\n\r\n", searched_);
            searched_ = piece.size() - std::min<std::size_t>(piece.size(), 3);
            piece = piece.substr(0, end == std::string_view::npos ? 0 : end + 4);
        }
        error_code error;
        const std::size_t taken =
            piece.empty() ? 0
                          : this->put(boost::asio::const_buffer(piece.data(), piece.size()), error);
        const bool stuck = taken == 0 && input.size() >= longest_head;
        const bool bad_head = !piece.empty() && !this->is_header_done();
        lost = lost || stuck || bad_head || (error && error != beast::http::error::need_more);
        input.remove_prefix(taken);
        return taken > 0;
    }

    void on_request_impl(verb known, Text name, Text target, int, error_code&) override {
        const std::string_view path(target.data(), target.size());
        method = known;
        label.append(name.data(), name.size())
            .append(1, ' ')
            .append(path.substr(0, path.find('?')));
        label.resize(first_bytes(label, longest_label).size());
    }
    void on_response_impl(int code, Text, int, error_code&) override { status = code; }
    // Beast would take a body in another coding for the next message.
    void on_field_impl(field name, Text, Text value, error_code&) override {
        lost = lost || (name == field::transfer_encoding &&
                        !same_word({value.data(), value.size()}, "chunked"));
    }
    std::size_t on_body_impl(Text bytes, error_code&) override { return bytes.size(); }
    std::size_t on_chunk_body_impl(std::uint64_t, Text bytes, error_code&) override {
        return bytes.size();
    }
    void on_chunk_header_impl(std::uint64_t, Text, error_code&) override {}
    void on_header_impl(error_code&) override {}
    void on_body_init_impl(const boost::optional<std::uint64_t>&, error_code&) override {}
    void on_finish_impl(error_code&) override {}
#if BOOST_VERSION >= 109000
    void on_trailer_field_impl(field, Text, Text, error_code&) {}
#endif

    ByteQueue partial_;
    std::size_t searched_ = 0;  // For the end of the head.
};

}  // namespace

struct Exchange::State {
    std::optional<Message<true>> request{std::in_place};
    std::optional<Message<false>> response;
    bool endless = false;
    bool upgraded = false;
};

Exchange::Exchange() : state_(std::make_unique<State>()) {}
Exchange::~Exchange() = default;

void Exchange::begin_next() {
    state_->request.emplace();
    state_->response.reset();
    state_->endless = state_->upgraded = false;
}

std::size_t Exchange::follow_request(std::string_view bytes) {
    if (state_->endless) return bytes.size();
    auto& request = *state_->request;
    const std::size_t own = request.follow(bytes);
    if (request.method == verb::connect) state_->upgraded = true;
    if (request.lost || state_->upgraded) stop_following();
    return state_->endless ? bytes.size() : own;
}

std::size_t Exchange::follow_response(std::string_view bytes) {
    auto& [request, response, endless, upgraded] = *state_;
    // Without the method, there is no telling whether a body follows.
    if (!bytes.empty() && !request->is_header_done()) stop_following();
    std::size_t own = 0;
    while (!endless && own < bytes.size() && !answered()) {
        if (!response) response.emplace().skip(request->method == verb::head);
        own += response->follow(bytes.substr(own));
        upgraded = response->status == 101;
        endless = response->lost || upgraded ||
                  (response->is_header_done() && response->need_eof() && !response->is_done());
        // Another response follows one such as 100 Continue.
        if (!endless && response->is_done() && response->status < 200) response.reset();
    }
    if (answered() && !(request->keep_alive() && response->keep_alive())) stop_following();
    return endless ? bytes.size() : own;
}

void Exchange::stop_following() { state_->endless = true; }

bool Exchange::over() const { return awaits_response() && answered(); }

bool Exchange::awaits_response() const { return !state_->endless && state_->request->is_done(); }

bool Exchange::answered() const { return state_->response && state_->response->is_done(); }

std::string_view Exchange::label() const {
    return state_->upgraded ? std::string_view() : state_->request->label;
}

int Exchange::status() const { return state_->response ? state_->response->status : 0; }

}  // namespace procpool::gateway
