#include "http/percent.hpp"

#include <charconv>

namespace procpool::http {

Result<std::string> percent_decode(std::string_view text) {
    std::string out;
    for (std::size_t mark; (mark = text.find('%')) != std::string_view::npos;) {
        const std::string_view digits = text.substr(mark + 1, 2);
        unsigned char byte = 0;
        const char* end = std::from_chars(digits.begin(), digits.end(), byte, 16).ptr;
        if (end - digits.begin() != 2) return Problem{"% needs two hex digits; write it as %25"};
        out.append(text.substr(0, mark)) += static_cast<char>(byte);
        text.remove_prefix(mark + 3);
    }
    return std::move(out.append(text));
}

}  // namespace procpool::http
