#include "lending/about.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>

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

Problem about_parameter(std::string_view name, std::string_view what) {
    return {fmt::format("the parameter {} {}", quote(name), what)};
}

void append_base64(std::string& out, std::string_view bytes) {
    constexpr std::string_view digits =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    std::size_t to = out.size();
    out.resize(to + (bytes.size() + 2) / 3 * 4, '=');
    for (std::size_t from = 0; from < bytes.size(); from += 3, to += 4) {
        const std::size_t count = std::min<std::size_t>(3, bytes.size() - from);
        std::uint32_t bits = 0;
        for (std::size_t i = 0; i < count; ++i) {
            bits |= std::uint32_t{static_cast<unsigned char>(bytes[from + i])} << (16 - 8 * i);
        }
        for (std::size_t i = 0; i <= count; ++i) out[to + i] = digits[(bits >> (18 - 6 * i)) & 63U];
    }
}

// The first file's bytes are the request, so its `data` has only what follows that.
void append_files(std::string& json, const Form& form, std::string_view body) {
    json += R"(,"files":[)";
    for (const Form::File& file : form.files) {
        const bool first = &file == form.files.data();
        json += first ? "{" : ",{";
        append_member(json, "field", file.field);
        append_member(json, "name", file.name);
        json += R"(,"data":")";
        append_base64(json, body.substr(file.start, file.size).substr(first ? form.file_size : 0));
        json += R"("})";
    }
    json += ']';
}

using Repeats = std::map<std::string_view, std::vector<std::string_view>>;

void append_repeats(std::string& json, const Repeats& repeats) {
    json += R"(,"repeats":{)";
    for (const auto& [name, values] : repeats) {
        if (!json.ends_with('{')) json += ',';
        io::append_json(json, name);
        json += ':';
        for (const std::string_view& value : values) {
            json += &value == values.data() ? '[' : ',';
            io::append_json(json, value);
        }
        json += ']';
    }
    json += '}';
}

// Adds the first value of each field to `first`, and gives the later ones.
Result<Repeats> merge_fields(std::vector<const Parameters::Parameter*>& first, const Form& form) {
    const std::size_t from_query = first.size();
    std::map<std::string_view, std::size_t> places;
    for (const auto* each : first) places.emplace(each->name, places.size());
    Repeats repeats;
    for (const auto& field : form.fields) {
        const auto [found, fresh] = places.emplace(field.name, first.size());
        const std::size_t place = found->second;
        if (fresh) {
            first.push_back(&field);
        } else if (field.offered) {
            continue;
        } else if (first[place]->offered) {
            first[place] = &field;
        } else if (place < from_query) {
            return about_parameter(field.name, "is given twice, in the query and in the form");
        } else {
            repeats[field.name].push_back(field.value);
        }
    }
    return repeats;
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

Outcome Parameters::check(std::string_view name, std::string_view value) {
    if (name.empty() || name.size() > longest_name) {
        return about_parameter(name, fmt::format("needs a name of 1 to {} bytes", longest_name));
    }
    return is_utf8(name) && is_utf8(value) ? Outcome{} : about_parameter(name, "is not UTF-8");
}

Outcome Parameters::add(std::string_view name, std::string_view value, bool offered) {
    if (auto fit = check(name, value); !fit) return fit;
    const auto refuse = [name](const std::string& why) { return about_parameter(name, why); };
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
    value_bytes_ += value.size();
    list_.push_back({std::string(name), std::string(value), offered});
    return {};
}

std::size_t Parameters::held() const {
    std::size_t bytes = value_bytes_;
    for (const Parameter& each : list_) bytes += sizeof each + each.name.size();
    return bytes;
}

std::size_t Form::held() const {
    std::size_t bytes = 0;
    for (const auto& each : fields) bytes += sizeof each + each.name.size() + each.value.size();
    for (const File& each : files) bytes += sizeof each + each.field.size() + each.name.size();
    return bytes;
}

std::size_t About::held() const {
    return id.size() + caller.size() + parameters.held() + headers.capacity() +
           (form && *form ? (*form)->held() : 0);
}

Outcome About::check_plain() const {
    for (const auto& each : parameters.list()) {
        if (each.offered) continue;
        return Problem{fmt::format("{} is unknown, since the worker takes no parameters{}",
                                   quote(each.name), advice)};
    }
    return {};
}

Result<std::string> About::to_json(std::string_view body,
                                   std::span<const std::string_view> known) const {
    if (form && !*form) return form->problem();
    std::vector<const Parameters::Parameter*> first;
    first.reserve(parameters.list().size());
    for (const auto& each : parameters.list()) first.push_back(&each);
    const auto repeats = form ? merge_fields(first, **form) : Repeats();
    if (!repeats) return repeats.problem();

    std::string json = "{";
    json.reserve(held() + held() / 2 + 64);
    append_member(json, "id", id);
    if (!caller.empty()) append_member(json, "caller", caller);
    if (on_lease) json += R"(,"lease":true)";
    json += R"(,"params":{)";
    for (const auto* each : first) {
        if (!known.empty() && !each->offered && std::ranges::count(known, each->name) == 0) {
            return Problem{fmt::format("there is no parameter {}; there are {}", quote(each->name),
                                       fmt::join(known, ", "))};
        }
        append_member(json, each->name, each->value);
    }
    json += R"(},"headers":{)";
    for (const auto& [name, value] : merge_headers(headers)) append_member(json, name, value);
    json += '}';
    if (!repeats->empty()) append_repeats(json, *repeats);
    if (form && !(*form)->files.empty()) append_files(json, **form, body);
    json += '}';
    return json;
}

}  // namespace procpool::lending
