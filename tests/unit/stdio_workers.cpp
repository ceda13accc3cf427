#include "unit/stage.hpp"

namespace procpool::worker {
namespace {

using Kind = protocol::Framing::Kind;

}  // namespace

TEST_CASE_FIXTURE(Stage, "a loop gets a request only when it waits for one") {
    start(Kind::line);
    call({"a"});
    CHECK(read() == "a\n");
    write("A\n");
    seen = Seen::waiting;
    CHECK(hear(1) == Heard{"1 reply A"});
    seen = Seen::busy;
    call({"b"});
    CHECK(!has_input());
    SUBCASE("it does") {
        seen = Seen::waiting;
        CHECK(read() == "b\n");
    }
    SUBCASE("it strays, and the request moves") {
        write("debug\n");
        CHECK(hear(2) == Heard{"stray_output", "2 unread b"});
    }
    SUBCASE("its caller leaves, and it never runs") {
        worker->abandon(numbered(2));
        CHECK(hear(1) == Heard{"2 dropped"});
        seen = Seen::waiting;
        call({"c"});
        CHECK(read() == "c\n");
    }
    SUBCASE("it exits, and the request moves") {
        exit(0);
        CHECK(hear(2) == Heard{"exited", "2 unread b"});
    }
}

TEST_CASE_FIXTURE(Stage, "a loop that is first seen just as its call comes gets the request once") {
    holds_next_survey = true;
    start(Kind::line);
    call({"a"});
    holds_next_survey = true;
    end_survey();
    CHECK(!has_input());
    end_survey();
    CHECK(read() == "a\n");
    write("A\n");
    seen = Seen::waiting;
    CHECK(hear(1) == Heard{"1 reply A"});
}

TEST_CASE_FIXTURE(Stage, "a reply waits for the loop to finish") {
    start(Kind::line);
    call({"a"});
    read();
    write("one\n");
    CHECK(hear(0).empty());
    SUBCASE("it waits") {
        seen = Seen::waiting;
        CHECK(hear(1) == Heard{"1 reply one"});
    }
    SUBCASE("it writes more") {
        write("two\n");
        CHECK(hear(1) == Heard{"bad_reply"});
    }
    SUBCASE("it exits with 0") {
        exit(0);
        CHECK(hear(2) == Heard{"1 reply one", "exited"});
    }
    SUBCASE("it crashes") {
        exit(1);
        CHECK(hear(1) == Heard{"crashed"});
    }
}

TEST_CASE_FIXTURE(Stage, "a loop that is trusted is not waited for") {
    settings.trust_replies = true;
    start(Kind::line);
    for (const char* request : {"a", "b"}) call({request});
    CHECK(read() == "a\nb\n");
    write("A\n");
    CHECK(hear(1) == Heard{"1 reply A"});
    write("B\n");
    call({"c"});
    CHECK(read() == "c\n");
}

TEST_CASE_FIXTURE(Stage, "a loop that exits in a batch is believed only if no reply is missing") {
    start(Kind::line);
    for (const char* request : {"a", "b"}) call({request});
    CHECK(read() == "a\nb\n");
    write("A\n");
    SUBCASE("one is") {
        exit(0);
        CHECK(hear(1) == Heard{"exited"});
    }
    SUBCASE("none is") {
        write("B\n");
        exit(0);
        CHECK(hear(3) == Heard{"1 reply A", "2 reply B", "exited"});
    }
}

TEST_CASE_FIXTURE(Stage, "the status of a one-shot worker says whether its output is a reply") {
    settings.ok_statuses.set(1);
    start(Kind::eof);
    write("early ");
    call({"a"});
    CHECK(read() == "a");
    write("found");
    SUBCASE("it is") {
        exit(1);
        CHECK(hear(2) == Heard{"1 reply early found", "spent"});
    }
    SUBCASE("it is not") {
        exit(2);
        CHECK(hear(2) ==
              Heard{"1 FAILED worker 0 exited with status 2; details: early found", "spent"});
    }
}

TEST_CASE_FIXTURE(Stage, "the parts of a tagged reply are joined, up to --max-reply") {
    start(Kind::tagged);
    write("ready 2\n");
    for (const char* request : {"a", "bc"}) call({request});
    CHECK(read() == "batch 2 0\ncall 1 1\nacall 2 2\nbc");
    write("part 1 1\nxreply 1 1\ny");
    CHECK(hear(1) == Heard{"1 reply xy"});
    write("part 2 9\n123456789reply 2 8\n12345678");
    CHECK(hear(1) == Heard{"bad_reply"});
}

TEST_CASE_FIXTURE(Stage, "tagged answers go by their numbers") {
    start(Kind::tagged);
    write("ready 2 params later\nhint 0 2\nhi");
    call({.request = "a", .about = R"({"id":"x"})"});
    call({.request = "b", .streams = true});
    CHECK(read() == "batch 2 0\nabout 1 10\n{\"id\":\"x\"}call 1 1\naabout 2 2\n{}call 2 1\nb");
    CHECK(hear(1) == Heard{"hint hi"});
    SUBCASE("in any order") {
        write("part 2 1\nxreply 2 0\ntype 1 3\na/breply 1 1\ny");
        CHECK(hear(3) == Heard{"2 part x", "2 reply ", "1 reply ya/b"});
    }
    SUBCASE("a second answer reaches nobody") {
        write("error 1 2\nnoreply 1 3\nyes");
        CHECK(hear(2) == Heard{"1 FAILED worker 0 failed: no", "stray_output"});
    }
    SUBCASE("a rejection") {
        write("reject 1 8\n404 gone");
        CHECK(hear(1) == Heard{"1 REJECTED gone"});
    }
    SUBCASE("a type cannot add a header") {
        write("type 1 9\na/b\r\nX: yreply 1 0\n");
        CHECK(hear(1).at(0).starts_with("1 FAILED"));
    }
    SUBCASE("a call that is abandoned is cancelled, and its parts are dropped") {
        worker->abandon(numbered(2));
        CHECK(read() == "cancel 2 6\nstream");
        write("part 2 1\nx");
        CHECK(hear(0).empty());
    }
}

TEST_CASE_FIXTURE(Stage, "each call of a shared worker has its own time and pace") {
    settings.rules.traits.concurrency = 4;
    settings.drain_timeout = 1ms;
    settings.drain_timeout_given = true;
    start(Kind::tagged);
    write("ready 2 concurrent\n");
    call({.request = "a", .streams = true});
    CHECK(read() == "call 1 1\na");
    worker->pause(numbered(1), true);
    CHECK(read() == "pause 1 0\n");
    call({"b", 1ms});
    CHECK(hear(2) == Heard{"2 CALLTIMEOUT", "2 stuck"});
    CHECK(read() == "call 2 1\nbcancel 2 0\n");
    write("reply 1 0\n");
    CHECK(hear(1) == Heard{"1 reply "});
}

TEST_CASE_FIXTURE(Stage, "a worker that takes one call at a time cannot be shared") {
    settings.rules.traits.concurrency = 4;
    start(Kind::tagged);
    write("ready 2\n");
    CHECK(hear(1) == Heard{"start_failed"});
}

}  // namespace procpool::worker
