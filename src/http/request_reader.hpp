#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "base/units.hpp"
#include "http/head.hpp"
#include "http/response.hpp"

namespace procpool::http {

// Finds requests in a client's bytes, however those are split.
class RequestReader {
public:
    // Also for the line before a chunk, and the trailers after the last.
    static constexpr std::size_t longest_head = 16 * kibibyte;

    enum class Stage { between, head, body };
    enum class Step {
        more,
        head,  // Call `keep_body` or `skip_body`, and read on.
        body,  // One that was kept is complete.
        // After these two, no other request can be found.
        too_large,
        malformed,
    };

    RequestReader();
    ~RequestReader();

    // Takes what it can from the front of `input`. What is left must be given again.
    Step read(std::string_view& input);

    // Its strings are emptied by `keep_body` and `skip_body`.
    [[nodiscard]] const Head& head() const;
    std::string take_headers();
    void keep_body(std::size_t most);
    void skip_body();
    [[nodiscard]] std::string_view body_so_far() const;
    std::string take_body();
    // After `malformed`. It quotes nothing, since a head may hold a token.
    [[nodiscard]] Response complaint() const;

    [[nodiscard]] Stage stage() const { return stage_; }
    [[nodiscard]] std::size_t held() const;

private:
    Step read_head(std::string_view& input);
    Step read_body(std::string_view& input);

    struct State;
    std::unique_ptr<State> state_;
    Stage stage_ = Stage::between;
    std::size_t searched_ = 0;  // For the end of the head.
};

}  // namespace procpool::http
