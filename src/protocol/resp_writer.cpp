#include "protocol/resp_writer.hpp"

namespace procpool::protocol {

Writer& Writer::simple(std::string_view word) {
    out_.append("+").append(word).append("\r\n");
    return *this;
}

Writer& Writer::error(std::string_view words) {
    out_ += '-';
    // A line break would end the error early, and the rest would pass for the next reply.
    for (const char c : words) out_ += c == '\r' || c == '\n' ? ' ' : c;
    out_ += "\r\n";
    return *this;
}

Writer& Writer::text(std::string_view bytes) {
    out_.reserve(out_.size() + bytes.size() + 16);
    header('$', bytes.size());
    out_.append(bytes).append("\r\n");
    return *this;
}

Writer& Writer::null() {
    out_ += version_ == Version::resp3 ? "_\r\n" : "$-1\r\n";
    return *this;
}

}  // namespace procpool::protocol
