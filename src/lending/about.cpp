#include "lending/about.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/random.hpp"
#include "base/text.hpp"
#include "io/json.hpp"

namespace procpool::lending {
namespace {

using Header = std::pair<std::string, std::string>;

// By lower-case name. Those of one name become one list, as RFC 9110 says.
std::vector<Header> merge_headers(std::string_view lines) {
    std::vector<Header> headers;
    headers.reserve(count_lines(lines));
    for (std::size_t end = 0; (end = lines.find('\n')) != std::string_view::npos;) {
        const std::size_t colon = lines.find(':');
        headers.emplace_back(lines.substr(0, colon), lines.substr(colon + 1, end - colon - 1));
        for (char& c : headers.back().first) {
            if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
        }
        lines.remove_prefix(end + 1);
    }
    std::ranges::stable_sort(headers, {}, &Header::first);
    std::vector<Header> merged;
    merged.reserve(headers.size());
    for (Header& header : headers) {
        if (!merged.empty() && merged.back().first == header.first) {
            merged.back().second.append(", ").append(header.second);
        } else {
            merged.push_back(std::move(header));
        }
    }
    return merged;
}

void append_member(std::string& object, std::string_view name, std::string_view value) {
    if (!object.ends_with('{')) object += ',';
    io::append_json(object, name);
    object += ':';
    io::append_json(object, value);
}

}  // namespace

Outcome check_id(std::string_view id) {
    const bool visible = std::ranges::all_of(id, [](char c) { return c > ' ' && c <= '~'; });
    if (visible && !id.empty() && id.size() <= longest_id) return {};
    return Problem{fmt::format("the id {} is not 1 to {} ASCII letters, digits and punctuation",
                               quote(id), longest_id)};
}

std::string fresh_id() {
    // An odd step visits every number before it repeats one. Fifteen digits need no allocation.
    static const std::uint64_t step = random_number() | 1U;
    static std::uint64_t last = random_number();
    std::string id(15, '0');
    std::uint64_t rest = last += step;
    for (char& digit : id) {
        digit = "0123456789abcdef"[rest % 16];
        rest /= 16;
    }
    return id;
}

Outcome Parameters::add(std::string_view name, std::string_view value, bool offered) {
    const auto refuse = [name](const std::string& why) {
        return Problem{"the parameter " + quote(name) + ' ' + why};
    };
    if (name.empty() || name.size() > longest_name) {
        return refuse(fmt::format("needs a name of 1 to {} bytes", longest_name));
    }
    const auto namesake = std::ranges::find(list_, name, &Parameter::name);
    if (namesake != list_.end()) {
        if (namesake->offered == offered) return refuse("is given twice");
        if (offered) return {};
        value_bytes_ -= namesake->value.size();
        list_.erase(namesake);
    }
    if (list_.size() == most) return refuse(fmt::format("is past the {} that a call takes", most));
    if (value.size() > room_for_values - value_bytes_) {
        return refuse(fmt::format("is too long: a call's values take at most {} together",
                                  format_size(room_for_values)));
    }
    if (!is_utf8(name) || !is_utf8(value)) return refuse("is not UTF-8");
    value_bytes_ += value.size();
    list_.push_back({std::string(name), std::string(value), offered});
    return {};
}

std::size_t Parameters::held() const {
    std::size_t bytes = value_bytes_;
    for (const Parameter& each : list_) bytes += sizeof each + each.name.size();
    return bytes;
}

std::size_t About::held() const {
    return id.size() + caller.size() + parameters.held() + headers.capacity() +
           (form && *form ? (*form)->fields.held() : 0);
}

Outcome About::check_plain() const {
    for (const auto& each : parameters.list()) {
        if (each.offered) continue;
        return Problem{fmt::format("{} is unknown, since the worker takes no parameters{}",
                                   quote(each.name), advice)};
    }
    return {};
}

Result<std::string> About::to_json(std::span<const std::string_view> known) const {
    std::optional<Parameters> with_fields;
    if (form) {
        if (!*form) return form->problem();
        with_fields = parameters;
        for (const auto& [name, value, offered] : (*form)->fields.list()) {
            if (auto added = with_fields->add(name, value, offered); !added) return added.problem();
        }
    }
    std::string json = "{";
    json.reserve(2 * held() + 64);
    append_member(json, "id", id);
    if (!caller.empty()) append_member(json, "caller", caller);
    json += R"(,"params":{)";
    for (const auto& each : (with_fields ? *with_fields : parameters).list()) {
        if (!known.empty() && !each.offered && std::ranges::count(known, each.name) == 0) {
            return Problem{fmt::format("there is no parameter {}; there are {}", quote(each.name),
                                       fmt::join(known, ", "))};
        }
        append_member(json, each.name, each.value);
    }
    json += R"(},"headers":{)";
    for (const auto& [name, value] : merge_headers(headers)) append_member(json, name, value);
    json += "}}";
    return json;
}

}  // namespace procpool::lending
