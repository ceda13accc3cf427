#include "http.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.hpp"
#include "http/accept.hpp"
#include "http/events.hpp"
#include "http/request_reader.hpp"
#include "http/route.hpp"
#include "reads.hpp"

namespace procpool::fuzz {
namespace {

using namespace http;

constexpr std::size_t largest_body = 24;
constexpr std::string_view token = "sesame";
constexpr std::string_view origin = "http://a";

// Whether it is one head, in which each line is one of ours.
bool is_sound(const Response& response, const Manner& manner) {
    std::string head;
    write_head(head, response, manner);
    const auto is_plain = [](char c) { return c == '\r' || c == '\n' || (c >= ' ' && c <= '~'); };
    return head.find("\r\n\r\n") == head.size() - 4 && std::ranges::all_of(head, is_plain) &&
           (manner.origin.empty() || manner.origin == origin) &&
           std::ranges::count(response.body, '\n') <= 1;
}

bool is_guarded(const Head& head, const Route& route) {
    if (const auto* response = std::get_if<Response>(&route.to)) {
        return is_sound(*response, route.manner);
    }
    if (head.origin && head.origin != origin) return false;
    const auto* page = std::get_if<PageRoute>(&route.to);
    const bool is_public = page != nullptr && (page->page == PageRoute::Page::health ||
                                               page->page == PageRoute::Page::ready);
    return is_public || head.authorization.value_or("").ends_with(token);
}

// The heads and bodies that a connection would act on. None if a property does not hold.
std::optional<std::vector<std::string>> read_requests(const Reads& reads) {
    using Step = RequestReader::Step;
    config::SupervisorSettings settings;
    settings.http.origins.emplace_back(origin);
    settings.http.tokens.push_back({std::string(token)});
    RequestReader reader;
    std::vector<std::string> found;
    std::string kept;
    for (const std::string_view bytes : reads) {
        std::string_view input = kept += bytes;
        for (Step step{}; (step = reader.read(input)) != Step::more;) {
            if (step == Step::malformed && !is_sound(reader.complaint(), {})) return std::nullopt;
            if (step == Step::malformed || step == Step::too_large) return found;
            if (step == Step::body) {
                if (found.emplace_back(reader.take_body()).size() > largest_body)
                    return std::nullopt;
                continue;
            }
            const Head& head = reader.head();
            const Route route = find_route(head, Offer::everything, settings);
            if (!is_guarded(head, route)) return std::nullopt;
            found.push_back(fmt::format("{} {} {} {} {}", head.target, route.to.index(),
                                        prefers_events(head.accept, "a/b"), head.keep_alive,
                                        head.length.value_or(-1)));
            head.method == Method::post ? reader.keep_body(largest_body) : reader.skip_body();
        }
        kept.erase(0, kept.size() - input.size());
        if (kept.size() >= RequestReader::longest_head) return std::nullopt;
    }
    return found;
}

std::string with_lf(std::string_view text) {
    std::string out;
    for (std::size_t i = 0; i < text.size(); ++i) {
        if (text.substr(i).starts_with("\r\n")) ++i;
        out += text[i] == '\r' ? '\n' : text[i];
    }
    return out;
}

// What a browser makes of a stream: each event as its other lines, a bar and its data.
std::vector<std::string> decode_events(std::string_view stream) {
    const std::string lines = with_lf(stream);
    std::vector<std::string> events;
    std::string others;
    std::string data;
    for (const std::string_view line : split(lines, '\n')) {
        if (line.starts_with("data: ")) {
            data.append(line.substr(6)) += '\n';
        } else if (!line.empty()) {
            others += line;
        } else if (!data.empty()) {
            data.pop_back();
            events.push_back(std::exchange(others, {}) + '|' + std::exchange(data, {}));
        }
    }
    return events;
}

}  // namespace

// Any split into reads gives the same requests, and none gets past the token or the origin.
bool http_requests(std::string_view bytes) {
    const unsigned longest = take_byte(bytes);
    const auto whole = read_requests({bytes});
    return whole && read_requests(cut(bytes, 1)) == whole &&
           read_requests(cut(bytes, longest + 2)) == whole;
}

// A part is one event, and pieces come to their text wherever they were cut.
bool http_events(std::string_view bytes) {
    const unsigned longest = take_byte(bytes);
    const std::string text = with_lf(bytes);
    EventQueue queue;
    const auto add = [&queue](std::optional<Event> event) {
        if (event) queue.add(std::move(*event));
    };
    const auto drain = [&queue, longest] {
        std::string stream;
        while (!queue.empty()) stream += queue.encode(longest + 1);
        return decode_events(stream);
    };
    add(EventMaker(EventMaker::Parts::whole).part(std::string(bytes)));
    if (drain() != std::vector{'|' + text}) return false;

    EventMaker maker(EventMaker::Parts::pieces);
    for (const std::string_view piece : cut(bytes, longest % 8 + 1)) {
        add(maker.part(std::string(piece)));
    }
    add(maker.rest());
    queue.add({.name = "done"});
    std::string joined;
    for (const std::string& event : drain()) {
        joined += event.starts_with('|') ? event.substr(1) : event;
    }
    return joined == text + "event: done|";
}

}  // namespace procpool::fuzz
