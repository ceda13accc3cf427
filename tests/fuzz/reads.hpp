#pragma once

#include <random>
#include <string_view>
#include <vector>

namespace procpool::fuzz {

using Reads = std::vector<std::string_view>;

inline unsigned take_byte(std::string_view& bytes) {
    if (bytes.empty()) return 0;
    const auto byte = static_cast<unsigned char>(bytes[0]);
    bytes.remove_prefix(1);
    return byte;
}

inline Reads cut(std::string_view bytes, unsigned longest) {
    std::minstd_rand random(longest);
    Reads reads;
    while (!bytes.empty()) {
        bytes.remove_prefix(reads.emplace_back(bytes.substr(0, 1 + random() % longest)).size());
    }
    return reads;
}

}  // namespace procpool::fuzz
