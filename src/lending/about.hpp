#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.hpp"
#include "base/units.hpp"

// What comes with a call besides its request. All of it is a stranger's text.
namespace procpool::lending {

// Only visible ASCII, so that an id is one word in the log and can be sent back as a header.
constexpr std::size_t longest_id = 128;
Outcome check_id(std::string_view id);
// None is made twice.
std::string fresh_id();

// Each name once, in UTF-8, and within the limits.
class Parameters {
public:
    static constexpr std::size_t most = 64;
    static constexpr std::size_t longest_name = 128;
    static constexpr std::size_t room_for_values = 32 * kibibyte;  // Together.

    struct Parameter {
        std::string name;
        std::string value;
        // A worker that takes no parameters may ignore it, and one that was not offered wins.
        bool offered = false;
    };

    // Of any parameter, be it a form's.
    static Outcome check(std::string_view name, std::string_view value);
    Outcome add(std::string_view name, std::string_view value, bool offered = false);

    [[nodiscard]] const std::vector<Parameter>& list() const { return list_; }
    // The memory that they take.
    [[nodiscard]] std::size_t held() const;

private:
    std::vector<Parameter> list_;
    std::size_t value_bytes_ = 0;
};

// What a worker that takes parameters gets of a request that is a form. Names may repeat, and only
// --max-request limits the values.
struct Form {
    struct File {
        std::string field;
        std::string name;   // Without folders. It may be empty.
        std::size_t start;  // In the body.
        std::size_t size;
    };

    std::vector<Parameters::Parameter> fields{};
    std::vector<File> files{};
    // The request: the first file, less a final newline that the pool drops.
    std::size_t file_start = 0;
    std::size_t file_size = 0;

    [[nodiscard]] std::size_t held() const;
};

struct About {
    std::string id{};      // The call makes one if there is none.
    std::string caller{};  // The name of its token, if it has one.
    Parameters parameters{};
    std::string headers{};  // Lines of "Name:value\n", without the credentials.
    // What is wrong with a form matters only to a worker that takes parameters.
    std::optional<Result<Form>> form{};
    // A literal, for a caller whose parameters are refused: what it may have meant.
    std::string_view advice{};
    bool on_lease = false;

    [[nodiscard]] std::size_t held() const;
    // For a worker that takes no parameters.
    [[nodiscard]] Outcome check_plain() const;
    // For one that does: worker::Call::about_json. If any names are `known`, others are refused.
    [[nodiscard]] Result<std::string> to_json(std::string_view body = {},
                                              std::span<const std::string_view> known = {}) const;
};

}  // namespace procpool::lending
