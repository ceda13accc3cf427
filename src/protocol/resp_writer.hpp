#pragma once

#include <array>
#include <charconv>
#include <concepts>
#include <string>
#include <string_view>

namespace procpool::protocol {

enum class Version { resp2 = 2, resp3 = 3 };

// Appends RESP values to a string. An array or map is its header, followed by its contents.
class Writer {
public:
    explicit Writer(std::string& out, Version version = Version::resp2)
        : out_(out), version_(version) {}

    Writer& simple(std::string_view word);
    Writer& error(std::string_view words);
    Writer& text(std::string_view bytes);
    Writer& null();
    // Null in place of empty text.
    Writer& text_or_null(std::string_view bytes) { return bytes.empty() ? null() : text(bytes); }
    Writer& integer(std::integral auto number) { return header(':', number); }
    Writer& array(std::size_t size) { return header('*', size); }
    Writer& map(std::size_t size) {
        return version_ == Version::resp3 ? header('%', size) : array(2 * size);
    }
    // A map that describes the next value.
    Writer& attribute(std::size_t size) { return header('|', size); }

private:
    Writer& header(char type, std::integral auto number) {
        std::array<char, 24> line{type};
        char* end = std::to_chars(&line[1], &line[22], number).ptr;
        *end++ = '\r';
        *end++ = '\n';
        out_.append(line.data(), end);
        return *this;
    }

    std::string& out_;
    Version version_;
};

}  // namespace procpool::protocol
