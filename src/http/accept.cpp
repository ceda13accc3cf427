#include "http/accept.hpp"

#include <charconv>
#include <optional>

#include "base/text.hpp"

namespace procpool::http {
namespace {

constexpr std::string_view event_stream = "text/event-stream";

std::string_view without_parameters(std::string_view type) {
    return trim(type.substr(0, type.find(';')));
}

// 1 unless the range says otherwise.
double weight_of(std::string_view range) {
    double weight = 1;
    for (std::string_view parameter : split(range, ';')) {
        parameter = trim(parameter);
        if (!same_word(parameter.substr(0, 2), "q=")) continue;
        std::from_chars(parameter.begin() + 2, parameter.end(), weight);
    }
    return weight;
}

std::optional<double> find_weight(std::string_view accept, std::string_view type) {
    for (const std::string_view range : split(accept, ',')) {
        if (same_word(without_parameters(range), type)) return weight_of(range);
    }
    return std::nullopt;
}

}  // namespace

bool prefers_events(std::string_view accept, std::string_view reply_type) {
    if (accept.size() < event_stream.size()) return false;
    const double events = find_weight(accept, event_stream).value_or(0);
    if (events <= 0) return false;

    // The most specific range that covers a type gives its weight.
    const std::string_view type = without_parameters(reply_type);
    auto whole = find_weight(accept, type);
    if (!whole) whole = find_weight(accept, std::string(type.substr(0, type.find('/'))) + "/*");
    if (!whole) whole = find_weight(accept, "*/*");
    return events >= whole.value_or(0);
}

}  // namespace procpool::http
