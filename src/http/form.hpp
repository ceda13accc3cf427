#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "lending/about.hpp"

namespace procpool::http {

bool is_form(std::string_view content_type);

// Finds the files and the fields in a body of multipart/form-data. It keeps up as the body arrives,
// so a large one holds the loop no longer than its last piece does.
class FormReader {
public:
    static constexpr std::size_t longest_boundary = 200;
    static constexpr std::size_t longest_part_head = 8 * kibibyte;
    static constexpr std::size_t most_parts = 1000;

    explicit FormReader(std::string_view content_type);

    // Each is given all of the body that has come.
    void read(std::string_view body);
    Result<lending::Form> finish(std::string_view body);

    [[nodiscard]] std::size_t held() const { return held_; }

private:
    enum class Stage { start, content, head, done };
    struct Part {
        std::string name;
        std::optional<std::string> file_name;
    };

    // Each is false if it needs more of the body.
    bool read_start(std::string_view body);
    bool read_content(std::string_view body);
    bool read_head(std::string_view body);

    std::size_t search(std::string_view body, std::string_view wanted);
    void enter(Stage stage, std::size_t at);
    Outcome begin_part(std::string_view head);
    Outcome end_part(std::string_view content);
    void take_as_request(const lending::Form::File& file);
    void heed(const Outcome& outcome);

    std::string delimiter_;
    Stage stage_ = Stage::start;
    std::size_t began_ = 0;     // Where this stage did.
    std::size_t searched_ = 0;  // What ends it does not start before here.
    std::optional<Part> part_;  // None in the preamble.
    lending::Form form_;
    std::size_t parts_ = 0;
    std::size_t held_ = 0;
    std::optional<Problem> problem_;
};

}  // namespace procpool::http
