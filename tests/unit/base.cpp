#include <doctest/doctest.h>

#include "base/address.hpp"
#include "base/regex.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

namespace procpool {

using namespace std::string_literals;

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
}

TEST_CASE("placeholders are replaced once, and other braces stay") {
    CHECK(expand("%{%{a}} {a} %{b}%{c", {{"%{a}", "%{b}"}, {"%{b}", "2"}}) == "%{%{b}} {a} 2%{c");
}

TEST_CASE("text that is shown stays on one line") {
    CHECK(printable("é\n\x1b\0"s) == R"(é\n\x1b\0)");
    CHECK(quote("\xff\r") == R"("\xff\r")");
    CHECK(quote(std::string(mebibyte, 'x')).size() < 200);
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
