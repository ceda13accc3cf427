#include "http/form.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/text.hpp"
#include "http/percent.hpp"

namespace procpool::http {
namespace {

constexpr std::size_t nowhere = std::string_view::npos;

// Takes the text up to the separator, and that too.
std::string_view take_until(std::string_view& text, char separator) {
    const std::string_view taken = text.substr(0, text.find(separator));
    text.remove_prefix(std::min(text.size(), taken.size() + 1));
    return taken;
}

// Go and older curls put a backslash before a quotation mark. Browsers write %22, and leave
// backslashes as they are, even at the end of a name.
std::string take_quoted_value(std::string_view& text, std::size_t after_last_mark) {
    std::string value;
    const std::size_t last_mark = text.size() - after_last_mark - 1;
    std::size_t at = 1;
    for (; at < text.size() && text[at] != '"'; ++at) {
        const std::string_view two = text.substr(at, 2);
        if ((two == R"(\")" || two == R"(\\)") && at + 1 < last_mark) ++at;
        value += text[at];
    }
    text.remove_prefix(at);
    take_until(text, ';');
    return value;
}

// From a header such as `form-data; name="a"; filename=b`.
std::optional<std::string> attribute_of(std::string_view header, std::string_view wanted) {
    header = trim(header);
    const std::size_t after_last_mark = header.size() - header.rfind('"') - 1;
    take_until(header, ';');
    while (!header.empty()) {
        const std::string_view name = trim(take_until(header, '='));
        header = trim(header);
        std::string value = header.starts_with('"') ? take_quoted_value(header, after_last_mark)
                                                    : std::string(trim(take_until(header, ';')));
        if (same_word(name, wanted)) return value;
    }
    return std::nullopt;
}

// HTML escapes these three, and not the percent sign.
std::string unescape_name(std::string_view name) {
    constexpr std::array<std::string_view, 3> escapes{"%22", "%0D", "%0A"};
    std::string out;
    while (!name.empty()) {
        const auto* found = std::ranges::find(escapes, name.substr(0, 3));
        out += found == escapes.end() ? name[0] : "\"\r\n"[found - escapes.begin()];
        name.remove_prefix(found == escapes.end() ? 1 : 3);
    }
    return out;
}

std::optional<std::string> file_name_of(std::string_view disposition) {
    // RFC 8187, as .NET and older versions of Python's requests send it.
    constexpr std::string_view utf8 = "utf-8''";
    const std::string extended = attribute_of(disposition, "filename*").value_or("");
    if (same_word(std::string_view(extended).substr(0, utf8.size()), utf8)) {
        if (auto name = percent_decode(extended.substr(utf8.size()))) return std::move(*name);
    }
    const auto plain = attribute_of(disposition, "filename");
    return plain ? std::optional(unescape_name(*plain)) : std::nullopt;
}

// Without its folders, so that a worker which saves the file under it stays in its own.
std::string_view own_name(std::string_view path) {
    const std::string_view name = path.substr(path.find_last_of("/\\") + 1);
    return name == "." || name == ".." ? "" : name;
}

// A page or a client that predates UTF-8 sends Latin-1.
std::string as_utf8(std::string_view name) {
    if (is_utf8(name)) return std::string(name);
    std::string text;
    for (const char c : name) {
        const auto byte = static_cast<unsigned char>(c);
        if (byte >= 0x80) text += static_cast<char>(0xc0U | byte >> 6U);
        text += byte >= 0x80 ? static_cast<char>(byte & 0xbfU) : c;
    }
    return text;
}

bool leaves_bytes_alone(std::string_view encoding) {
    return same_word(encoding, "binary") || same_word(encoding, "8bit") ||
           same_word(encoding, "7bit");
}

}  // namespace

bool is_form(std::string_view content_type) {
    return same_word(trim(take_until(content_type, ';')), "multipart/form-data");
}

FormReader::FormReader(std::string_view content_type) {
    const std::string boundary = attribute_of(content_type, "boundary").value_or("");
    if (boundary.empty() || boundary.size() > longest_boundary) {
        heed(
            Problem{fmt::format("Content-Type needs a boundary of 1 to {} bytes; leave that "
                                "header to the client that makes the form",
                                longest_boundary)});
    } else {
        delimiter_ = "\r\n--" + boundary;
    }
}

void FormReader::read(std::string_view body) {
    for (bool on = true; on && !problem_ && stage_ != Stage::done;) {
        on = stage_ == Stage::start  ? read_start(body)
             : stage_ == Stage::head ? read_head(body)
                                     : read_content(body);
    }
}

Result<lending::Form> FormReader::finish(std::string_view body) {
    read(body);
    if (stage_ != Stage::done) heed(Problem{"it ends before its last boundary"});
    if (problem_) return problem_->within("the form");
    return std::move(form_);
}

// The first delimiter needs no line end before it.
bool FormReader::read_start(std::string_view body) {
    const std::string_view first = std::string_view(delimiter_).substr(2);
    if (body.size() < first.size()) return false;
    body.starts_with(first) ? enter(Stage::head, first.size()) : enter(Stage::content, 0);
    return true;
}

bool FormReader::read_content(std::string_view body) {
    const std::size_t end = search(body, delimiter_);
    if (end == nowhere) return false;
    if (part_) heed(end_part(body.substr(began_, end - began_)));
    enter(Stage::head, end + delimiter_.size());
    return true;
}

// It begins with the rest of the delimiter's line.
bool FormReader::read_head(std::string_view body) {
    if (body.substr(began_).starts_with("--")) {
        stage_ = Stage::done;
        return true;
    }
    constexpr std::string_view empty_line = "\r\n\r\n";
    const std::size_t end = search(body.substr(0, began_ + longest_part_head), empty_line);
    if (end == nowhere) {
        if (body.size() - began_ < longest_part_head) return false;
        heed(Problem{"the headers of a part are over " + format_size(longest_part_head)});
        return true;
    }
    heed(begin_part(body.substr(began_, end - began_)));
    enter(Stage::content, end + empty_line.size());
    return true;
}

std::size_t FormReader::search(std::string_view body, std::string_view wanted) {
    const std::string_view rest = body.substr(std::min(searched_, body.size()));
    const void* found = ::memmem(rest.data(), rest.size(), wanted.data(), wanted.size());
    if (found != nullptr) return static_cast<const char*>(found) - body.data();
    searched_ += rest.size() - std::min(rest.size(), wanted.size() - 1);
    return nowhere;
}

void FormReader::enter(Stage stage, std::size_t at) {
    stage_ = stage;
    began_ = searched_ = at;
}

Outcome FormReader::begin_part(std::string_view head) {
    if (!trim(take_until(head, '\n')).empty()) return Problem{"its boundary is inside a part"};
    part_.reset();
    while (!head.empty()) {
        std::string_view value = take_until(head, '\n');
        const std::string_view header = take_until(value, ':');
        value = trim(value);
        if (same_word(header, "Content-Transfer-Encoding") && !leaves_bytes_alone(value)) {
            return Problem{"a part cannot have the Content-Transfer-Encoding " + quote(value)};
        }
        if (!same_word(header, "Content-Disposition")) continue;
        if (const auto name = attribute_of(value, "name")) {
            part_ = {unescape_name(*name), file_name_of(value)};
        }
    }
    if (!part_) return Problem{"a part has no Content-Disposition with a name"};
    return {};
}

Outcome FormReader::end_part(std::string_view content) {
    const auto& [name, file_name] = *part_;
    // What a browser sends for a file input that was left empty.
    if (file_name && file_name->empty() && content.empty()) return {};
    if (++parts_ > most_parts) {
        return Problem{fmt::format("it has more than {} fields and files", most_parts)};
    }
    if (auto fit = lending::Parameters::check(name, file_name ? "" : content); !fit) return fit;
    if (!file_name) {
        form_.fields.push_back({name, std::string(content)});
    } else {
        form_.files.push_back({name, as_utf8(own_name(*file_name)), began_, content.size()});
        if (form_.files.size() == 1) take_as_request(form_.files.front());
    }
    held_ = form_.held();
    return {};
}

void FormReader::take_as_request(const lending::Form::File& file) {
    form_.file_start = file.start;
    form_.file_size = file.size;
    if (!file.name.empty()) form_.fields.push_back({"name", file.name, true});
}

// The first problem stands.
void FormReader::heed(const Outcome& outcome) {
    if (!outcome && !problem_) problem_ = outcome.problem();
}

}  // namespace procpool::http
