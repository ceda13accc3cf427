#include <doctest/doctest.h>

#include "base/fd.hpp"
#include "config/http.hpp"
#include "http/accept.hpp"
#include "http/events.hpp"
#include "http/outbox.hpp"
#include "http/problems.hpp"
#include "http/query.hpp"
#include "http/request_reader.hpp"
#include "http/route.hpp"
#include "http/time_limit.hpp"

namespace procpool::http {
namespace {

using Step = RequestReader::Step;

// The body of a POST with these headers and what follows them; or the status that refuses it.
std::string body_of(const std::string& rest, std::size_t most = 8) {
    const std::string bytes = "POST /call HTTP/1.1\r\n" + rest;
    std::string_view input = bytes;
    RequestReader reader;
    Step step = reader.read(input);
    if (step == Step::head) {
        reader.keep_body(most);
        step = reader.read(input);
    }
    if (step == Step::more) return "more";
    if (step == Step::too_large) return "413";
    return step == Step::body ? reader.take_body() : std::to_string(reader.complaint().status);
}

const std::string chunked = "Transfer-Encoding: chunked\r\n";

TEST_CASE("a body ends where its length or its last chunk says") {
    CHECK(body_of("\r\nnext").empty());
    CHECK(body_of("Content-Length: 3\r\n\r\nabcnext") == "abc");
    CHECK(body_of("Content-Length: 3\r\n\r\nab") == "more");
    CHECK(body_of(chunked + "\r\n2;x=y\r\nab\r\n1\r\nc\r\n0\r\nSum: 1\r\n\r\nnext") == "abc");
}

TEST_CASE("a body past the limit is refused before it comes") {
    CHECK(body_of("Content-Length: 8\r\n\r\n12345678") == "12345678");
    CHECK(body_of("Content-Length: 9\r\n\r\n") == "413");
    CHECK(body_of(chunked + "\r\n5\r\n12345\r\n4\r\n") == "413");
    CHECK(body_of(chunked + "\r\n1\r\na\r\n7fffffffffffffff\r\n") == "413");
}

TEST_CASE("a request whose end two parsers could disagree on is refused") {
    for (const std::string& rest : std::vector<std::string>{
             chunked + "Content-Length: 1\r\n\r\n", "Content-Length: 1\r\n" + chunked + "\r\n",
             chunked + chunked + "\r\n", "Transfer-Encoding: gzip\r\n\r\n",
             "Transfer-Encoding: gzip, chunked\r\n\r\n", "Transfer-Encoding : chunked\r\n\r\n",
             "Content-Length: 1\r\nContent-Length: 2\r\n\r\n", "Content-Length: +1\r\n\r\n",
             "Content-Length: -1\r\n\r\n", "Content-Length: 18446744073709551617\r\n\r\n",
             "A: b\nContent-Length: 1\r\n\r\n", "A: b\r\n\n", chunked + "\r\n1\r\nabc\r\n",
             chunked + "\r\n10000000000000001\r\na\r\n0\r\n\r\n",
             chunked + "\r\n1\na\n0\n\n\r\n"}) {
        CHECK_MESSAGE(body_of(rest) == "400", rest);
    }
}

TEST_CASE("heads, chunk lines and trailers have a limit") {
    const std::string filler(RequestReader::longest_head, 'x');
    CHECK(body_of("A: " + filler.substr(28) + "\r\n\r\n").empty());
    CHECK(body_of("A: " + filler.substr(27) + "\r\n\r\n") == "431");
    CHECK(body_of(chunked + "\r\n1;" + filler) == "400");
    CHECK(body_of(chunked + "\r\n0\r\nA: " + filler) == "400");
}

TEST_CASE("what cannot be honoured is refused") {
    CHECK(body_of("Expect: miracles\r\n\r\n") == "417");
    CHECK(body_of("Content-Encoding: gzip\r\n\r\n") == "415");
    CHECK(body_of("Origin: a\r\nOrigin: b\r\n\r\n") == "400");
}

TEST_CASE("a request has at most one Host") {
    CHECK(body_of("Host: /run/a.sock\r\n\r\n").empty());
    CHECK(body_of("Host: a\r\nhost: a\r\n\r\n") == "400");
    CHECK(body_of("Host: a, b\r\n\r\n") == "400");
}

TEST_CASE("Accept asks for events by name, unless it weighs the whole reply higher") {
    for (const std::string accept :
         {"text/event-stream", "text/plain, Text/Event-Stream", "text/event-stream;q=0.1",
          "text/html, text/event-stream ; q=0.1", "*/*, text/*;q=0.2, text/event-stream;q=0.5",
          "text/event-stream;q=0.5, */*, text/plain;q=0", "text/event-stream;q=what"}) {
        CHECK_MESSAGE(prefers_events(accept, "text/plain; charset=utf-8"), accept);
    }
    for (const std::string accept :
         {"", "*/*", "text/*, application/json", "text/event-streams", "text/event-stream;q=0.0",
          "text/event-stream;Q=0;a=b", "text/plain, text/event-stream;q=0.1",
          "text/event-stream;q=0.9, */*", "text/event-stream;q=0.25, TEXT/*;q=0.3"}) {
        CHECK_MESSAGE(!prefers_events(accept, "text/plain; charset=utf-8"), accept);
    }
}

TEST_CASE("a query gives the options of a call") {
    const auto options = parse_query("wait=2s&timeout=forever&priority=low&key=a%20b");
    REQUIRE(options);
    CHECK(options->checkout.patience.limit == 2s);
    CHECK(options->timeout == forever);
    CHECK(options->checkout.priority == pool::Priority::low);
    CHECK(options->checkout.key == parse_query("key=a+b")->checkout.key);
    CHECK(parse_query("nowait")->checkout.patience.kind == pool::Patience::Kind::none);
    CHECK(parse_query("nowait=false")->checkout.patience.kind == pool::Patience::Kind::usual);
    for (const std::string bad : {"wait", "wait=1s&nowait", "timeout=0", "key=%4", "key=%-1",
                                  "key=a&key=b", "priority=top", "nowait=maybe", "a=1&a=2"}) {
        CHECK_MESSAGE(!parse_query(bad), bad);
    }
}

TEST_CASE("only the whole of a token opens the door") {
    config::SupervisorSettings settings;
    settings.http.tokens = {{"old"}, {"sesame"}};
    const auto opens = [&](const char* header) {
        const Head head{.method = Method::post, .target = "/call", .authorization = header};
        return std::holds_alternative<CallRoute>(find_route(head, Offer::everything, settings).to);
    };
    for (const char* good : {"Bearer sesame", "bearer  old"}) CHECK(opens(good));
    for (const char* bad : {"", "Bearer", "Bearer ", "sesame", "Basic sesame", "Bearer sesam",
                            "Bearer sesamesesame", "Bearer Sesame", "Bearer oldsesame"}) {
        CHECK_FALSE(opens(bad));
    }
}

TEST_CASE("only a loopback port minds by which name it is asked") {
    const auto shows = [](const std::string& address) {
        config::SupervisorSettings settings;
        settings.http.address = settings.metrics_listen = *Address::parse(address);
        const Head head{.method = Method::get, .target = "/metrics", .host = "box.example:9"};
        return std::ranges::count_if(
            std::array{Offer::everything, Offer::metrics}, [&](Offer offer) {
                return std::holds_alternative<PageRoute>(find_route(head, offer, settings).to);
            });
    };
    for (const char* open : {"0.0.0.0:9", "[::]:9", "192.0.2.1:9", "./127.0"})
        CHECK(shows(open) == 2);
    for (const char* local : {"9", "127.0.1.1:9", "[::1]:9"}) CHECK(shows(local) == 0);
}

TEST_CASE("a token file may be saved in any usual way") {
    CHECK(*config::parse_tokens("\xef\xbb\xbf a \r\n\r\n# Customers\nb\tada  x y\r\n") ==
          std::vector<config::Token>{{"a"}, {"b", "ada", {"x", "y"}}});
    CHECK_FALSE(config::parse_tokens(" \n"));
    for (const char* text : {"a\nb ada x,y", "a\nBearer b", "a ada\na bob"}) {
        CHECK(config::parse_tokens(text).problem().message.starts_with("line 2"));
    }
}

TEST_CASE("an error does not pass on a worker's own account") {
    const auto shows = [](const Failure& failure) {
        const std::string body = problem(failure).body;
        const std::size_t start = body.find(R"("detail":")") + 10;
        return body.substr(start, body.size() - start - 3);
    };
    CHECK(
        shows({.code = Code::failed, .summary = "x; details: y", .details = "d", .output = "o"}) ==
        "x; details: y");
    CHECK(shows({.code = Code::failed, .summary = "E: secret", .discreet = "E"}) == "E");
}

TEST_CASE("private errors keep only what the caller has to mend") {
    config::HttpSettings settings;
    settings.private_errors = true;
    const Response failed = problem({Code::failed, "secret"}, "i", settings);
    CHECK(failed.status == 500);
    CHECK(failed.body.ends_with("\"code\":\"FAILED\",\"id\":\"i\"}\n"));
    const Response rejected =
        problem({.code = Code::rejected, .summary = "no", .status = 499}, "i", settings);
    CHECK(rejected.status == 499);
    CHECK(rejected.body.ends_with("\"detail\":\"no\"}\n"));
}

TEST_CASE("pieces are not cut inside a character or a line end") {
    EventMaker maker(EventMaker::Parts::pieces);
    const auto data = [](const std::optional<Event>& event) {
        return event ? event->data : "none";
    };
    CHECK(data(maker.part("a\xe2\x82")) == "a");
    CHECK(data(maker.part("\xac\r")) == "\xe2\x82\xac");
    CHECK(data(maker.part("\nb")) == "\r\nb");
    CHECK(data(maker.part("\xe2")) == "none");
    CHECK(data(maker.rest()) == "\xe2");
    CHECK(data(maker.rest()) == "none");
}

TEST_CASE("events come out the same in slices of any size") {
    for (std::size_t most = 1; most < 70; ++most) {
        EventQueue queue;
        queue.add({.data = "one\r\n\rtwo\n"});
        queue.add({.name = "done"});
        std::string stream;
        while (!queue.empty()) {
            const std::string slice = queue.encode(most);
            CHECK(slice.size() <= most + 20);
            stream += slice;
        }
        CHECK(stream == "data: one\ndata: \ndata: two\ndata: \n\nevent: done\ndata: \n\n");
        CHECK(queue.held() == 0);
    }
}

TEST_CASE("a response can be taken back until it is written, even after its first byte") {
    io::Loop loop;
    lending::Budget budget(loop, [] {});
    budget.set_limit(mebibyte);
    lending::Account account(budget, [] {});
    Outbox outbox(account);
    Pipe pipe = std::move(*make_pipe());

    CHECK(outbox.write_ahead(pipe.writer.get()).count == 1);
    outbox.add({.type = "a/b", .body = std::string(100'000, 'x')}, {});
    CHECK(account.held() > 100'000);
    CHECK(outbox.take_back());
    outbox.add({.status = 422, .type = "a/b", .body = "no"}, {});
    outbox.write(pipe.writer.get());
    CHECK_FALSE(outbox.take_back());
    CHECK(account.held() == 0);

    const io::Chunk written(pipe.reader.get());
    CHECK(written.bytes().starts_with("HTTP/1.1 422 "));
    CHECK(written.bytes().ends_with("Content-Length: 2\r\n\r\nno"));
}

TEST_CASE("a body earns time by moving, and a head does not") {
    TimeLimit limit;
    limit.await(Awaited::head, 100s, 60s);
    limit.note_progress(Awaited::body, 5000, 105s);
    limit.await(Awaited::head, 105s, 60s);
    CHECK(limit.due() == 110s);

    limit.await(Awaited::body, 200s, 60s);
    limit.note_progress(Awaited::body, 1000, 230s);
    CHECK(limit.due() == 261s);
    limit.note_progress(Awaited::body, 1'000'000, 240s);
    CHECK(limit.due() == 300s);

    limit.await(Awaited::nothing, 250s, 60s);
    CHECK(limit.due() == forever);
}

}  // namespace
}  // namespace procpool::http
