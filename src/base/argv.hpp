#pragma once

#include <string>
#include <vector>

namespace procpool {

// The strings as exec takes them. They must outlive the result.
inline std::vector<char*> as_argv(std::vector<std::string>& strings) {
    std::vector<char*> pointers;
    pointers.reserve(strings.size() + 1);
    for (std::string& text : strings) pointers.push_back(text.data());
    pointers.push_back(nullptr);
    return pointers;
}

}  // namespace procpool
