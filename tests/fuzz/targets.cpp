#include "targets.hpp"

#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "base/units.hpp"
#include "http.hpp"
#include "protocol/command_reader.hpp"
#include "protocol/framing.hpp"
#include "protocol/line_splitter.hpp"
#include "protocol/reply_reader.hpp"
#include "protocol/resp_writer.hpp"
#include "protocol/tagged.hpp"
#include "reads.hpp"

namespace procpool::fuzz {
namespace {

using namespace protocol;
using Transcript = std::vector<std::string>;

// Any split of the bytes into reads gives the same result.
template <class Parse> bool splits_agree(std::string_view bytes, unsigned longest, Parse parse) {
    const Transcript whole = parse(Reads{bytes});
    return parse(cut(bytes, 1)) == whole && parse(cut(bytes, longest + 2)) == whole;
}

std::string encode(const Words& words) {
    std::string bytes;
    Writer writer(bytes);
    writer.array(words.size());
    for (const std::string& word : words) writer.text(word);
    return bytes;
}

Transcript read_commands(const Reads& reads) {
    CommandReader reader;
    Transcript transcript;
    for (std::string_view input : reads) {
        while (!input.empty()) {
            const auto step = reader.read(input, 16);
            if (step == CommandReader::Step::more) continue;
            const bool command = step == CommandReader::Step::command;
            transcript.push_back(command ? encode(reader.words()) : "-" + reader.complaint());
            if (step == CommandReader::Step::broken) return transcript;
        }
    }
    return transcript;
}

bool commands(std::string_view bytes) {
    const unsigned longest = take_byte(bytes);
    const auto survives_encoding = [](const std::string& entry) {
        return entry[0] == '-' || read_commands({entry}) == Transcript{entry};
    };
    return splits_agree(bytes, longest, read_commands) &&
           std::ranges::all_of(read_commands({bytes}), survives_encoding);
}

std::string spell(const Value& value) {
    std::string text = std::to_string(static_cast<int>(value.type)) + value.text +
                       std::to_string(value.integer) + "[";
    for (const Value& item : value.items) text += spell(item);
    return text + "]";
}

bool replies(std::string_view bytes) {
    const unsigned longest = take_byte(bytes);
    return splits_agree(bytes.substr(0, 512), longest, [](const Reads& reads) {
        Transcript transcript;
        std::string buffer;
        for (const std::string_view read : reads) {
            std::string_view rest = buffer += read;
            for (auto reply = read_reply(rest); !reply || *reply; reply = read_reply(rest)) {
                transcript.push_back(reply ? spell(**reply) : "malformed");
                if (!reply) return transcript;
            }
            buffer.erase(0, buffer.size() - rest.size());
        }
        return transcript;
    });
}

Framing framing_number(unsigned number) {
    static const Regex last_line = *Regex::compile("^(END)?$");
    Framing framing{.kind = static_cast<Framing::Kind>(number % 4 % 3), .max_request = mebibyte};
    if (number % 8 == 4) framing.until = "EEN%{nonce}\n";
    if (number % 16 == 12) framing.until = "E%{nonce}%{status}E\n";
    if (number % 8 == 5) framing.last_line = last_line;
    framing.max_reply = number / 8 * 4;
    return framing;
}

Transcript collect(const Framing& framing, const Reads& reads) {
    ReplyCollector collector(framing, "7");
    Transcript transcript;
    for (std::string_view input : reads) {
        while (!input.empty()) {
            const auto step = collector.feed(input);
            if (step == ReplyCollector::Step::more) continue;
            const bool complete = step == ReplyCollector::Step::complete;
            if (const auto failure = complete ? collector.failure() : std::nullopt) {
                transcript.push_back(*failure);
            }
            transcript.push_back(complete ? "=" + collector.take() : "too large");
            if (!complete) return transcript;
        }
    }
    return transcript;
}

bool framings(std::string_view bytes) {
    const Framing framing = framing_number(take_byte(bytes));
    const unsigned longest = take_byte(bytes);
    if (!splits_agree(bytes, longest,
                      [&](const Reads& reads) { return collect(framing, reads); })) {
        return false;
    }
    // Through `cat`, a request that passes the check is exactly one reply.
    if (!framing.check(bytes) || framing.marked()) return true;
    const std::string request = framing.before(bytes) + std::string(bytes) + framing.after("7");
    const auto expected = bytes.size() > framing.max_reply ? "too large" : "=" + std::string(bytes);
    return collect(framing, {request}) == Transcript{expected};
}

bool units(std::string_view bytes) {
    take_byte(bytes);
    const auto duration = parse_duration(bytes);
    const auto size = parse_size(bytes);
    const auto count = parse_count(bytes, 1, 1000);
    return (!duration ||
            (*duration >= 0s && *parse_duration(format_duration(*duration)) == *duration)) &&
           (!size || *parse_size(format_size(*size)) == *size) &&
           (!count || (*count >= 1 && *count <= 1000));
}

bool text(std::string_view bytes) {
    const unsigned longest = take_byte(bytes);
    const auto plain = unescape(bytes);
    const std::string shown = printable(bytes) + quote(bytes);
    const auto lines = [](const Reads& reads) {
        Transcript transcript;
        LineSplitter splitter;
        const auto keep = [&](std::string_view line) { transcript.emplace_back(line); };
        for (const std::string_view read : reads) splitter.feed(read, keep);
        splitter.finish(keep);
        return transcript;
    };
    return (contains(bytes, "\\") ? !plain || plain->size() < bytes.size() : *plain == bytes) &&
           expand(bytes, {{"%{a}", "%{a}"}}) == bytes &&
           !contains(expand(bytes, {{"%{a}", "."}}), "%{a}") &&
           shown.find_first_of(std::string_view("\n\r\x1b\0", 4)) == std::string::npos &&
           !contains(shown, "\u009b") && printable(shown) == shown &&
           splits_agree(bytes, longest, lines);
}

Transcript read_tags(const Reads& reads) {
    using Step = TaggedReader::Step;
    TaggedReader reader;
    Transcript transcript;
    for (std::string_view input : reads) {
        while (!input.empty()) {
            const Step step = reader.feed(input, 16);
            if (step == Step::more) continue;
            transcript.push_back(std::to_string(static_cast<int>(step)));
            // How much of a bad line is quoted depends on how much had come.
            if (step == Step::malformed || step == Step::too_large) return transcript;
            transcript.push_back(std::to_string(reader.number() % 1000));
            transcript.push_back(reader.take());
        }
    }
    return transcript;
}

bool tagged(std::string_view bytes) {
    const unsigned longest = take_byte(bytes);
    const std::string part(bytes.substr(0, 16));
    const std::string message = "ready 2\n" + tagged_header("part", 7, part.size()) + part;
    const auto short_enough = [](const std::string& each) { return each.size() <= 16; };
    return splits_agree(bytes, longest, read_tags) && read_tags({message}).back() == part &&
           std::ranges::all_of(read_tags({bytes}), short_enough);
}

constexpr auto all = std::to_array<Target>({{"commands", commands},
                                            {"replies", replies},
                                            {"framing", framings},
                                            {"tagged", tagged},
                                            {"http", http_requests},
                                            {"form", http_forms},
                                            {"events", http_events},
                                            {"gateway", gateway_exchanges},
                                            {"units", units},
                                            {"text", text}});

}  // namespace

std::span<const Target> targets() { return all; }

}  // namespace procpool::fuzz
