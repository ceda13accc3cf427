#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/units.hpp"

namespace procpool::protocol {

using Words = std::vector<std::string>;

// Turns a client's bytes, however they are split, into commands: RESP arrays or inline lines.
// Memory is taken as bytes arrive, never because a length was announced.
class CommandReader {
public:
    static constexpr std::size_t most_words = 256;  // Room for all the parameters of a call.
    static constexpr std::size_t longest_line = 64 * kibibyte;

    enum class Step {
        more,     // All input was used.
        command,  // See `words`.
        refused,  // See `complaint`. The rest of this command will be skipped.
        broken,   // See `complaint`. There is no telling where the next command starts.
    };

    // Uses input up to the next thing to report. `max_request` bounds one word, and with
    // `longest_line` to spare, a whole command.
    Step read(std::string_view& input, std::size_t max_request);

    [[nodiscard]] Words& words() { return words_; }
    [[nodiscard]] const std::string& complaint() const { return complaint_; }

    // The memory of the command that has begun, but not ended.
    [[nodiscard]] std::size_t held() const;
    // Whether that is an array, and has not been refused yet.
    [[nodiscard]] bool receiving() const { return held_ > 0; }
    // Forgets that array, and skips the rest of it.
    void skip_command();

private:
    enum class State { start, word_header, word, word_end };

    Step read_line(std::string_view& input, std::size_t max_request);
    Step begin_command(std::string_view line);
    Step begin_word(std::string_view line, std::size_t max_request);
    Step end_word();
    void read_word(std::string_view& input);
    Step complain(Step step, std::string complaint);

    State state_ = State::start;
    std::string line_;
    Words words_;
    std::size_t words_left_ = 0;
    std::size_t bytes_left_ = 0;
    std::size_t held_ = 0;
    bool skipping_ = false;
    std::string complaint_;
};

}  // namespace procpool::protocol
