#include <doctest/doctest.h>

#include <filesystem>
#include <random>

#include "base/fd.hpp"
#include "fuzz/targets.hpp"
#include "protocol/command_reader.hpp"
#include "protocol/framing.hpp"
#include "protocol/line_splitter.hpp"
#include "protocol/resp_writer.hpp"

namespace procpool::protocol {
namespace {

using namespace std::string_literals;

Words words_of(std::string_view input) {
    CommandReader reader;
    return reader.read(input, mebibyte) == CommandReader::Step::command ? reader.words() : Words();
}

// What comes of a worker's output, if it arrives a byte at a time.
std::string outcome_of(const Framing& framing, std::string_view output) {
    ReplyCollector collector(framing, "123456789012345678");
    for (std::size_t i = 0; i < output.size(); ++i) {
        std::string_view byte = output.substr(i, 1);
        if (collector.feed(byte) != ReplyCollector::Step::complete) continue;
        const auto failure = collector.failure();
        return failure ? *failure : "=" + collector.take();
    }
    return "unfinished";
}

}  // namespace

TEST_CASE("inline commands") {
    CHECK(words_of("\r\n  CALL\tp  x \r\n") == Words{"CALL", "p", "x"});
    CHECK(words_of(R"(a "b c\n\x41\"" 'd\n' "" {"e":1})"
                   "\n") == Words{"a", "b c\nA\"", R"(d\n)", "", R"({"e":1})"});
    CHECK(words_of("a \"open\n").empty());
    CHECK(words_of("a 'b'c\n").empty());
}

TEST_CASE("arrays hold any bytes") {
    CHECK(words_of("*2\r\n$0\r\n\r\n$3\r\n\r\n\0\r\n"s) == Words{"", "\r\n\0"s});
}

TEST_CASE("an announced length takes no memory") {
    CommandReader reader;
    std::string_view input = "*1\r\n$16000000\r\nabc";
    CHECK(reader.read(input, 16 * mebibyte) == CommandReader::Step::more);
    CHECK(reader.held() == 3);
    CHECK(reader.words()[0].capacity() < 100);
}

TEST_CASE("an error cannot break out of its line") {
    std::string out;
    Writer(out).error("ERR a\r\n+OK");
    CHECK(out == "-ERR a  +OK\r\n");
}

TEST_CASE("a length is four bytes, big-endian") {
    const Framing framing{.kind = Framing::Kind::length};
    CHECK(framing.before(std::string(258, 'x')) == "\0\0\1\2"s);
}

TEST_CASE("a marker is found after a false start") {
    const Framing framing{.until = "aab", .max_reply = 100};
    ReplyCollector collector(framing, "");
    std::string_view input = "xaaab!";
    CHECK(collector.feed(input) == ReplyCollector::Step::complete);
    CHECK(collector.take() == "xa");
    CHECK(input == "!");
}

TEST_CASE("any status but 0 is a failure") {
    const Framing framing{.until = "END %{status}\n", .max_reply = 100};
    CHECK(outcome_of(framing, "a\nEND 0\n") == "=a\n");
    CHECK(outcome_of(framing, "END \nEND -\nEND 1x\nEND 00\n") == "=END \nEND -\nEND 1x\n");
    CHECK(outcome_of(framing, "no such file\nEND 10\n") ==
          R"(replied with status 10: "no such file")");
    CHECK(outcome_of(framing, "END -1\n") == "replied with status -1");
    CHECK(outcome_of(framing, "END 1") == "unfinished");

    const Framing with_nonce{.until = "%{nonce}%{status}.", .max_reply = 100};
    CHECK(outcome_of(with_nonce, "1234567890123456782.") == "replied with status 2");
}

TEST_CASE("a reply with a line that matches --fail-reply is a failure") {
    const Framing framing{.until = ".", .fail_reply = *Regex::compile("^FAIL$"), .max_reply = 100};
    CHECK(outcome_of(framing, "no FAIL\n.") == "=no FAIL\n");
    CHECK(outcome_of(framing, ".") == "=");
    CHECK(outcome_of(framing, "FAIL.") == R"(replied "FAIL", which matches --fail-reply)");
    CHECK(outcome_of(framing, "a\r\nFAIL\r\nb.") ==
          R"(replied "FAIL", which matches --fail-reply, in "a\r\nFAIL\r\nb")");
}

TEST_CASE("only the request's own nonce makes a last line") {
    const std::string stand_in(stand_in_nonce);
    const Framing framing{.until_line = "^END%{nonce}$",
                          .last_line = *Regex::compile("^END" + stand_in + "$"),
                          .max_reply = 100};
    const std::string reply = "END" + stand_in + "\nEND1\nEND123456789012345678\n";
    CHECK(outcome_of(framing, reply) == "=" + reply);
}

TEST_CASE("a line that is too long loses its middle, however it arrives") {
    const std::string fits(LineSplitter::longest_line, 'a');
    const std::string input = fits + "\r\n<" + std::string(20'000, 'b') + ">\r\nc";
    const std::vector<std::string> expected{
        fits, "<" + std::string(2999, 'b') + "[15978 bytes cut]" + std::string(1023, 'b') + ">",
        "c"};
    for (const std::size_t step : {1, 4097, 100'000}) {
        std::vector<std::string> lines;
        const auto keep = [&](std::string_view line) { lines.emplace_back(line); };
        LineSplitter splitter;
        for (std::size_t at = 0; at < input.size(); at += step) {
            splitter.feed(input.substr(at, step), keep);
        }
        splitter.finish(keep);
        CHECK(lines == expected);
    }
}

TEST_CASE("each parser holds its properties on its seeds, and on mutations of them") {
    std::minstd_rand random(1);
    for (const fuzz::Target& target : fuzz::targets()) {
        const auto seeds = std::filesystem::path(FUZZ_SEEDS) / target.name;
        REQUIRE(!std::filesystem::is_empty(seeds));
        for (const auto& entry : std::filesystem::directory_iterator(seeds)) {
            const std::string seed = *read_file(entry.path(), mebibyte);
            std::string input = seed;
            for (int round = 1; round <= 500; ++round) {
                REQUIRE_MESSAGE(target.holds(input), target.name, " on ", input);
                if (round % 5 == 0) input = seed;
                input[random() % input.size()] = seed[random() % seed.size()];
                input[0] = static_cast<char>(random());
            }
        }
    }
}

}  // namespace procpool::protocol
