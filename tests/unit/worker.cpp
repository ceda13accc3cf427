#include <doctest/doctest.h>

#include "base/text.hpp"
#include "unit/loop_driver.hpp"
#include "worker/exchange.hpp"
#include "worker/first_read.hpp"
#include "worker/first_request.hpp"
#include "worker/streams.hpp"
#include "worker/transcript.hpp"

namespace procpool::worker {
namespace {

using Step = Exchange::Step;
using Kind = protocol::Framing::Kind;
using Texts = std::vector<std::string>;

protocol::Framing framing_of(Kind kind) { return {.kind = kind, .max_request = 9, .max_reply = 9}; }

// Takes so many bytes at a time, as a small pipe would.
std::string write_out(Exchange& exchange, std::size_t portion) {
    std::string written;
    exchange.seal();
    while (!exchange.all_written()) {
        std::string offered;
        for (const auto piece : exchange.unwritten(2)) offered += piece;
        written += offered.substr(0, portion);
        exchange.wrote(std::min(portion, offered.size()));
    }
    return written;
}

Step feed(Exchange& exchange, std::string_view bytes) { return exchange.feed(bytes); }

struct Lines final : Transcript::Reader {
    void on_lines(std::string_view lines) override { blocks.emplace_back(lines); }
    [[nodiscard]] bool studies_lines() const override { return false; }
    Texts blocks;
};

}  // namespace

TEST_CASE("a batch is written whole, however the writes are cut") {
    for (const std::size_t portion : {1, 3, 100}) {
        for (const auto& [kind, wanted] :
             {std::pair(Kind::line, "a\n\nbc\n"),
              {Kind::tagged, "batch 3\ncall 1\nacall 0\ncall 2\nbc"}}) {
            const protocol::Framing framing = framing_of(kind);
            Exchange exchange(framing);
            for (const char* request : {"a", "", "bc"}) exchange.add({request}, "");
            CHECK(write_out(exchange, portion) == wanted);
        }
    }
}

TEST_CASE("only a request of which no byte was read is given back") {
    const protocol::Framing framing = framing_of(Kind::line);
    Exchange exchange(framing);
    for (const char* request : {"one", "two", "six"}) exchange.add({request}, "");
    write_out(exchange, 100);
    SUBCASE("all") { CHECK(exchange.take_unread(12) == Texts{"one", "two", "six"}); }
    SUBCASE("some") { CHECK(exchange.take_unread(7) == Texts{"six"}); }
    SUBCASE("none") { CHECK(exchange.take_unread(3).empty()); }
    SUBCASE("and a reply to one of those is no reply") {
        CHECK(feed(exchange, "1\n") == Step::reply);
        CHECK(!exchange.answered_unread(8));
        CHECK(feed(exchange, "stray\n") == Step::reply);
        CHECK(exchange.answered_unread(8));
    }
}

TEST_CASE("tagged parts are joined, unless the call streams") {
    const protocol::Framing framing = framing_of(Kind::tagged);
    Exchange exchange(framing);
    SUBCASE("joined, up to the limit on a reply") {
        exchange.add({"x"}, "");
        CHECK(feed(exchange, "part 5\n12345") == Step::more);
        SUBCASE("within") {
            CHECK(feed(exchange, "reply 4\n6789") == Step::reply);
            CHECK(exchange.last_reply().text == "123456789");
        }
        SUBCASE("past") { CHECK(feed(exchange, "reply 5\n") == Step::bad); }
    }
    SUBCASE("streamed, without that limit") {
        exchange.add({.bytes = "x", .streams = true}, "");
        for (int i = 0; i < 3; ++i) {
            CHECK(feed(exchange, "part 5\n12345") == Step::part);
            CHECK(exchange.take_part() == "12345");
        }
        CHECK(feed(exchange, "error 2\nno") == Step::reply);
        CHECK(exchange.last_reply().failure == "no");
    }
    SUBCASE("and a stray byte is refused before its line ends") {
        exchange.add({"x"}, "");
        CHECK(feed(exchange, "re") == Step::more);
        CHECK(feed(exchange, "x") == Step::bad);
        CHECK(contains(exchange.complaint(), "\"rex\""));
    }
}

TEST_CASE("a first read is seen, and so is whether output came before it") {
    for (const bool output_first : {false, true}) {
        io::Loop loop;
        const Pipe input = std::move(*make_input_pipe());
        const Pipe output = std::move(*make_output_pipe());
        const int usual_size = ::fcntl(input.writer.get(), F_GETPIPE_SZ);
        std::optional<FirstRead::Signs> seen;
        FirstRead first_read(loop, [&](FirstRead::Signs signs) { seen = seen.value_or(signs); });
        REQUIRE(first_read.prepare());
        REQUIRE(first_read.watch(input.writer.get(), output.reader.get()));
        write_all(input.writer.get(), "x");
        uv_run(&loop.raw(), UV_RUN_NOWAIT);
        CHECK(!seen);

        if (output_first) write_all(output.writer.get(), "banner\n");
        CHECK(io::Chunk(input.reader.get()).bytes() == "x");
        write_all(output.writer.get(), "x");
        run_until(loop, [&] { return seen.has_value(); });
        CHECK(seen->output_came_first == output_first);
        CHECK(seen->input_changed);
        first_read.finish();
        CHECK(::fcntl(input.writer.get(), F_GETPIPE_SZ) == usual_size);
    }
}

TEST_CASE("only a lone character after a banner is an echo") {
    CHECK(echo_in("loaded\nh", 'h') == 1);
    CHECK(echo_in("loaded\nH", 'h') == 1);
    CHECK(echo_in("loaded\n", '\n') == 0);
    CHECK(echo_in("loaded", 'd') == 0);
    CHECK(echo_in("loaded\n>", 'h') == 0);
}

TEST_CASE("a transcript passes on only whole lines, and many at once") {
    Lines lines;
    Transcript transcript(lines);
    for (const char* bytes : {"on", "e\ntwo\nthree\nfo", "ur"}) transcript.feed(bytes);
    transcript.finish();
    CHECK(lines.blocks == Texts{"one\n", "two\nthree\n", "four\n"});
}

TEST_CASE("a first request is kept back while the worker loads, but not for ever") {
    using enum FirstRequest::Step;
    FirstRequest first;
    CHECK(first.next({.running = true}, 5s, 30s) == keep_back);
    CHECK(first.next({.has_alarm = true, .nap = "a"}, 10s, 30s) == keep_back);
    SUBCASE("it is seen to wait") {
        CHECK(first.next({.running = true, .awaits_input = true}, 11s, 30s) == send_whole);
    }
    SUBCASE("it cannot be seen") { CHECK(first.next({.hidden = true}, 10s, 30s) == send_one_byte); }
    SUBCASE("it waits for something else") {
        CHECK(first.next({}, 11s, 30s) == keep_back);
        CHECK(first.next({}, 11001ms, 30s) == send_one_byte);
    }
    SUBCASE("it keeps waking") {
        for (const char* nap : {"a", "a", "a", "b", "c"}) {
            CHECK(first.next({.has_alarm = true, .nap = nap}, 12s, 30s) == keep_back);
        }
        CHECK(first.next({.has_alarm = true, .nap = "d"}, 12s, 30s) == send_one_byte);
    }
    SUBCASE("it never rests") { CHECK(first.next({.running = true}, 31s, 30s) == send_one_byte); }
}

TEST_CASE("a stream that is filled as fast as it is read is drained only once") {
    const Pipe pipe = std::move(*make_output_pipe());
    const auto capacity = static_cast<std::size_t>(::fcntl(pipe.reader.get(), F_GETPIPE_SZ));
    std::size_t total = 0;
    drain_stream(pipe.reader.get(), [&] { return total += 1000, 1000; });
    CHECK((total > capacity && total <= capacity + 1000));
}

}  // namespace procpool::worker
