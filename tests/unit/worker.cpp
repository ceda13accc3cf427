#include <doctest/doctest.h>

#include "io/transfer.hpp"
#include "unit/loop_driver.hpp"
#include "worker/launching/start_queue.hpp"
#include "worker/launching/streams.hpp"
#include "worker/printing/transcript.hpp"
#include "worker/speaking/first_read.hpp"

namespace procpool::worker {
namespace {

using Texts = std::vector<std::string>;

struct Deaf final : Channel::Listener {
    [[nodiscard]] std::size_t appetite() const override { return 0; }
    void on_output(std::string_view /*bytes*/) override {}
    void on_closed(Channel::End /*end*/) override {}
};

struct Lines final : Transcript::Reader {
    void on_lines(std::string_view lines) override { blocks.emplace_back(lines); }
    [[nodiscard]] bool studies_lines() const override { return false; }
    Texts blocks;
};

}  // namespace

TEST_CASE("what is outgoing is written whole and in order, however the writes are cut") {
    const std::string large(5000, 'x');
    for (const std::size_t portion : {1, 7, 4999, 100'000}) {
        Outgoing outgoing;
        std::string wanted;
        std::string written;
        for (int round = 0; round < 3 || !outgoing.empty(); ++round) {
            if (round < 3) {
                outgoing.add("<");
                outgoing.lend(large);
                outgoing.lend("small");
                wanted += "<" + large + "small";
            }
            std::string offered;
            for (const auto piece : outgoing.next(2))
                offered += piece.substr(0, portion - offered.size());
            written += offered;
            outgoing.wrote(offered.size());
        }
        CHECK(written == wanted);
        CHECK(outgoing.written() == wanted.size());
    }
}

TEST_CASE("a first read is seen, and so is whether output came before it") {
    for (const bool output_first : {false, true}) {
        io::Loop loop;
        Deaf listener;
        Channel channel(loop, listener);
        Launch launch;
        REQUIRE(channel.open({}, launch));
        const int usual_size = ::fcntl(launch.input.get(), F_GETPIPE_SZ);
        std::optional<FirstRead::Signs> seen;
        FirstRead first_read(loop, channel,
                             [&](const auto& signs) { seen = seen.value_or(signs); });
        REQUIRE(first_read.prepare());
        channel.outgoing().add("xyz");
        REQUIRE(*first_read.offer(1) == 1);
        uv_run(&loop.raw(), UV_RUN_NOWAIT);
        CHECK(!seen);

        if (output_first) write_all(launch.output.get(), "banner\n");
        CHECK(io::Chunk(launch.input.get()).bytes() == "x");
        write_all(launch.output.get(), "x");
        run_until(loop, [&] { return seen.has_value(); });
        CHECK(seen->output == (output_first ? "banner\nx" : ""));
        CHECK(seen->has_read);
        first_read.finish();
        CHECK(::fcntl(launch.input.get(), F_GETPIPE_SZ) == usual_size);
    }
}

TEST_CASE("only a lone character after a banner is an echo") {
    CHECK(echo_in("loaded\nh", 'h') == 1);
    CHECK(echo_in("loaded\nH", 'h') == 1);
    CHECK(echo_in("loaded\n", '\n') == 0);
    CHECK(echo_in("loaded", 'x') == 0);
    CHECK(!echo_in("loaded", 'd'));
    CHECK(echo_in("loaded\n>", 'h') == 0);
}

TEST_CASE("a turn has one urgent start and one other, and none that was given up") {
    io::Loop loop;
    StartQueue queue(loop);
    std::string story;
    io::Deferred end_of_turn(loop, [&] { story += '|'; });
    std::vector<StartQueue::Place> places;
    for (const char name : std::string("abcdXY")) {
        const auto start = [&, name] {
            story += name;
            end_of_turn.schedule();
        };
        places.push_back(queue.join(start, name < 'a'));
    }
    places[1] = {};
    run_until(loop, [&] { return story.ends_with("d|"); });
    CHECK(story == "Xa|Yc|d|");
}

TEST_CASE("a transcript passes on only whole lines, and many at once") {
    Lines lines;
    Transcript transcript(lines);
    for (const char* bytes : {"on", "e\ntwo\nthree\nfo", "ur"}) transcript.feed(bytes);
    transcript.finish();
    CHECK(lines.blocks == Texts{"one\n", "two\nthree\n", "four\n"});
}

TEST_CASE("a stream that is filled as fast as it is read is drained only once") {
    const Pipe pipe = std::move(*make_output_pipe());
    const auto capacity = static_cast<std::size_t>(::fcntl(pipe.reader.get(), F_GETPIPE_SZ));
    std::size_t total = 0;
    drain_stream(pipe.reader.get(), [&] { return total += 1000, 1000; });
    CHECK((total > capacity && total <= capacity + 1000));
}

}  // namespace procpool::worker
