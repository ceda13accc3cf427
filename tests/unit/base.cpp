#include <doctest/doctest.h>

#include <array>
#include <random>
#include <set>
#include <thread>

#include "base/address.hpp"
#include "base/random.hpp"
#include "base/regex.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

namespace procpool {

using namespace std::string_literals;

TEST_CASE("threads that draw random numbers at once never get the same") {
    constexpr std::size_t draws = 50'000;
    std::vector<std::uint64_t> drawn(2 * draws);
    const auto draw = [&](std::size_t from) {
        for (std::size_t i = 0; i < draws; ++i) drawn[from + i] = random_number();
    };
    std::thread other(draw, draws);
    draw(0);
    other.join();
    CHECK(std::set(drawn.begin(), drawn.end()).size() == drawn.size());
}

TEST_CASE("durations") {
    CHECK(*parse_duration("250ms") == 250ms);
    CHECK(*parse_duration("1.5s") == 1500ms);
    CHECK(*parse_duration("2m") == 120s);
    CHECK(*parse_duration("7d") == 168h);
    CHECK(*parse_duration("0") == 0s);
    CHECK(*parse_duration("forever") == forever);
    for (const char* bad :
         {"", "5", "s", "-1s", "1 s", "1e3s", "infs", "2M", "9999999999999999h"}) {
        CHECK_MESSAGE(!parse_duration(bad), bad);
    }
    CHECK(format_duration(90s) == "90s");
    CHECK(format_duration(2h) == "2h");
}

TEST_CASE("sizes") {
    CHECK(*parse_size("100") == 100);
    CHECK(*parse_size("64k") == 65536);
    CHECK(*parse_size("64K") == 65536);
    CHECK(*parse_size("1.5G") == 1536 * mebibyte);
    for (const char* bad : {"", "M", "-1", "16MB", "0x10", "99999999999G"}) {
        CHECK_MESSAGE(!parse_size(bad), bad);
    }
    CHECK(format_size(16 * mebibyte) == "16M");
}

TEST_CASE("escapes") {
    CHECK(*unescape(R"(a\n\r\t\0\\n)") == "a\n\r\t\0\\n"s);
    CHECK(contains(unescape(R"(\d)").problem().message, R"("\d")"));
    CHECK(!unescape("ends in \\"));
    CHECK(*unescape(R"(\f\e[0m\x00\xfF1)") == "\f\033[0m\0\3771"s);
    for (const char* wrong : {R"(\x)", R"(\x4)", R"(\x4g)", R"(\x-1)", R"(\x 1)"}) {
        CHECK(contains(unescape(wrong).problem().message, quote(wrong)));
    }
}

TEST_CASE("placeholders are replaced once, and other braces stay") {
    CHECK(expand("%{%{a}} {a} %{b}%{c", {{"%{a}", "%{b}"}, {"%{b}", "2"}}) == "%{%{b}} {a} 2%{c");
}

TEST_CASE("text that is shown stays on one line") {
    CHECK(printable("é\n\x1b\0"s) == R"(é\n\x1b\0)");
    CHECK(quote("\xff\r") == R"("\xff\r")");
    CHECK(quote(std::string(mebibyte, 'x')).size() < 200);
}

TEST_CASE("only well-formed UTF-8 that is no control is shown as it is") {
    CHECK(printable("\u009b \u0085 \u2028") == R"(\xc2\x9b \xc2\x85 \xe2\x80\xa8)");
    CHECK(printable("\x9b \xc0\x9b \xed\xa0\x80 \xf4\x90\x80\x80 \xe2\x82") ==
          R"(\x9b \xc0\x9b \xed\xa0\x80 \xf4\x90\x80\x80 \xe2\x82)");
    CHECK(printable("Û€😀\t\u00a0") == "Û€😀\t\u00a0");
    CHECK(quote("Û\t\u00a0\ufeff") == R"("Û\t\xc2\xa0\xef\xbb\xbf")");
}

TEST_CASE("text is cut between characters") {
    CHECK(first_bytes("a😀b", 4) == "a");
    CHECK(first_bytes("a😀b", 5) == "a😀");
    CHECK(last_bytes("a😀b", 4) == "b");
    CHECK(last_bytes("a😀b", 5) == "😀b");
    CHECK(!contains(quote(std::string(119, 'x') + "é"), "\\x"));
}

TEST_CASE("a regex means the same on a long text as it does to regexec") {
    constexpr std::array tokens{"a", "b", ".",   "*",   "+",   "?",   "|",    "(",    ")",   "^",
                                "$", " ", "\\b", "\\<", "\\)", "\\s", "[^a]", "[])]", "{2}", "\n"};
    constexpr std::string_view letters{"ab) \n\0", 6};
    std::minstd_rand random(1);
    for (int round = 0; round < 3000; ++round) {
        std::string pattern;
        for (auto i = random() % 7; i < 7; ++i) pattern += tokens.at(random() % tokens.size());
        regex_t plain{};
        const auto regex = Regex::compile(pattern);
        const int error =
            ::regcomp(&plain, pattern.c_str(), REG_EXTENDED | REG_NOSUB | REG_NEWLINE);
        REQUIRE_MESSAGE(static_cast<bool>(regex) == (error == 0), pattern);
        if (!regex) continue;
        std::string text;
        for (auto i = random() % 6; i < 5; ++i) text += letters[random() % letters.size()];
        text.insert(random() % (text.size() + 1), 130, letters[random() % letters.size()]);
        regmatch_t range{.rm_so = 0, .rm_eo = static_cast<regoff_t>(text.size())};
        const bool expected = ::regexec(&plain, text.c_str(), 1, &range, REG_STARTEND) == 0;
        ::regfree(&plain);
        REQUIRE_MESSAGE(regex->matches(text) == expected, printable(pattern), " on ",
                        printable(text));
    }
}

TEST_CASE("a regex that cannot be linear searches only the start of a long line") {
    const std::string filler(Regex::longest_slow_search, '-');
    const std::string late = filler + "aa" + filler;
    for (const char* pattern : {"(a)\\1", "a+.{20}"}) {
        CHECK(Regex::compile(pattern)->matches("aa" + filler));
        CHECK(!Regex::compile(pattern)->matches(late));
    }
    for (const char* pattern : {"a{2}.{20}", "^-*aa.{20}", "a+.{4}"}) {
        CHECK(Regex::compile(pattern)->matches(late));
    }
}

TEST_CASE("a regex sees past a NUL, and to the end of a very long line") {
    const Regex regex = *Regex::compile("x+DONE$");
    CHECK(regex.matches("a\0xDONE"s));
    CHECK(regex.matches(std::string(100'000, 'x') + "DONE"));
    CHECK(!regex.matches("xDONE "));
    CHECK(!Regex::compile("("));
}

TEST_CASE("addresses") {
    CHECK(Address::parse("8080")->text() == "127.0.0.1:8080");
    CHECK(Address::parse("[::1]:80")->text() == "[::1]:80");
    CHECK(Address::parse("web.sock")->family() == AF_UNIX);
    CHECK(Address::parse("./8080")->family() == AF_UNIX);
    CHECK(!Address::parse("65536"));
    CHECK(Address::parse(std::string(107, 'x')));
    CHECK(!Address::parse(std::string(108, 'x')));
}

}  // namespace procpool
