#include <csignal>
#include <future>
#include <optional>
#include <thread>

#include "io/background.hpp"
#include "io/graveyard.hpp"
#include "io/line_writer.hpp"
#include "io/operator_signal.hpp"
#include "io/transfer.hpp"
#include "io/watch.hpp"
#include "unit/loop_driver.hpp"

namespace procpool::io {

TEST_CASE("a flood of one signal does not crowd out another") {
    Loop loop;
    bool reloads = false;
    bool stops = false;
    const OperatorSignal reload(loop, SIGHUP, [&] { reloads = true; });
    const OperatorSignal stop(loop, SIGUSR1, [&] { stops = true; });
    for (int count = 0; count < 10'000; ++count) std::raise(SIGHUP);
    std::raise(SIGUSR1);
    run_until(loop, [&] { return reloads; });
    CHECK(stops);
}

TEST_CASE("a deferred task runs once in a turn, and not at all once it is destroyed") {
    Loop loop;
    std::string story;
    Deferred kept(loop, [&] { story += "kept "; });
    Deferred last(loop, [&] { story += "lull"; });
    std::optional<Deferred> dropped(std::in_place, loop, [&] { story += "dropped "; });
    last.schedule_at_lull(1h);
    dropped->schedule();
    kept.schedule();
    kept.schedule();
    dropped.reset();
    run_until(loop, [&] { return story.ends_with("lull"); });
    CHECK(story == "kept lull");
}

TEST_CASE("a task that always has more to do leaves others their turn") {
    Loop loop;
    int runs = 0;
    int runs_before_input = -1;
    std::optional<Deferred> greedy;
    greedy.emplace(loop, [&] {
        ++runs;
        greedy->schedule_next_turn();
    });
    Pipe pipe = std::move(*make_pipe());
    Watch input(loop, [&](Readiness) { runs_before_input = runs; });
    input.open(std::move(pipe.reader));
    input.want({.read = true});
    write_all(pipe.writer.get(), "x");
    greedy->schedule();
    run_until(loop, [&] { return runs_before_input >= 0; });
    CHECK(runs_before_input == 1);
}

TEST_CASE("a timer never rings early") {
    Loop loop;
    Time rang = forever;
    Timer timer(loop, [&] { rang = now(); });
    const Time due = now() + 2500us;
    timer.set(due);
    run_until(loop, [&] { return rang < forever; });
    CHECK(rang >= due);
    CHECK(!timer.pending());
}

TEST_CASE("what is buried lives to the end of the turn") {
    Loop loop;
    Graveyard<std::shared_ptr<int>> graveyard(loop);
    auto object = std::make_unique<std::shared_ptr<int>>(std::make_shared<int>());
    const std::weak_ptr<int> witness = *object;
    graveyard.bury(std::move(object));
    CHECK(!witness.expired());
    run_until(loop, [&] { return witness.expired(); });
}

TEST_CASE("background work leaves the loop running, and its result comes only if still wanted") {
    Loop loop;
    Background background(loop);
    std::promise<void> gate;
    std::vector<int> results;
    const auto keep = [&](int result) { results.push_back(result); };
    background.run([opened = gate.get_future().share()] { opened.wait(); });
    auto unwanted = background.run([] { return 1; }, keep);
    const auto wanted = background.run([] { return 2; }, keep);
    unwanted = {};
    Timer opener(loop, [&] { gate.set_value(); });
    opener.set_after(1ms);
    run_until(loop, [&] { return !results.empty(); });
    CHECK(results == std::vector{2});
}

TEST_CASE("background work has one thread, however long it has rested") {
    Loop loop;
    Background background(loop);
    std::vector<pid_t> threads;
    for (std::size_t round = 1; round <= 20; ++round) {
        const auto job = background.run([] { return ::gettid(); },
                                        [&](pid_t thread) { threads.push_back(thread); });
        run_until(loop, [&] { return threads.size() == round; });
    }
    CHECK(threads == std::vector(20, threads[0]));
    CHECK(threads[0] != ::gettid());
}

TEST_CASE("lines are written in order, wherever they are made") {
    const Pipe pipe = std::move(*make_pipe());
    {
        LineWriter writer(pipe.writer.get());
        writer.write("one");
        writer.write(10, [](const LineWriter::Emit& emit) { emit("two"), emit("three"); });
        writer.write("four");
        while (writer.backlog() > 0) std::this_thread::yield();
    }
    CHECK(Chunk(pipe.reader.get()).bytes() == "one\ntwo\nthree\nfour\n");
}

}  // namespace procpool::io
