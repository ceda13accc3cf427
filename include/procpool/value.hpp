#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace procpool {

// One reply of the supervisor. A map is an array of keys, each followed by its value.
// After EXPLAIN, an error has fields too.
struct Value {
    enum class Type { null, text, integer, error, array };

    Type type = Type::null;
    std::string text;
    std::int64_t integer = 0;
    std::vector<Value> items;

    // A map's field. One that is missing is null.
    [[nodiscard]] const Value& operator[](std::string_view key) const;
};

}  // namespace procpool
