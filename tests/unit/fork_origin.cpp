#include "worker/preload/fork_origin.hpp"

#include <doctest/doctest.h>
#include <sys/stat.h>

#include <deque>
#include <map>

#include "base/text.hpp"
#include "unit/loop_driver.hpp"
#include "worker/preload/fork_plan.hpp"
#include "worker/preload/other_tasks.hpp"

namespace procpool::worker {
namespace {

// What a test knows of one template, even after that is destroyed.
struct TemplateRecord {
    Forkable::Callbacks callbacks;
    bool frozen = false;
    bool killed = false;
    int resumes = 0;
    std::deque<Fd> reports{};  // One for each order that it has not answered.

    void freeze() {
        frozen = true;
        callbacks.frozen();
    }
    void die(const std::string& how) {
        reports.clear();
        callbacks.ended({.launch_failure = how});
    }
    void report(std::string_view text) {
        REQUIRE(write_all(reports.front().get(), text));
        reports.pop_front();
    }
};

class PaperTemplate final : public Forkable {
public:
    explicit PaperTemplate(TemplateRecord& record) : record_(record) {}

    Outcome start() override { return {}; }
    void kill() override { record_.killed = true; }
    void resume() override { ++record_.resumes; }
    [[nodiscard]] bool can_fork() const override { return record_.frozen; }
    Result<Fd> fork(const Launch& /*launch*/, const std::vector<int>& /*kill_pipe_ends*/) override {
        auto pipe = make_pipe();
        record_.reports.push_back(std::move(pipe->writer));
        return std::move(pipe->reader);
    }
    [[nodiscard]] pid_t pid() const override { return 7; }
    [[nodiscard]] std::shared_ptr<const std::string> directory() const override { return {}; }

private:
    TemplateRecord& record_;
};

struct ForkStart final : Leader::Observer {
    void on_executed() override { executed = true; }
    void on_exit(Exit how) override {
        exited = true;
        exit = std::move(how);
    }

    bool executed = false;
    bool exited = false;
    Exit exit;
    std::unique_ptr<Leader> leader;
};

struct Forks {
    Forks() {
        settings.rules.start_timeout = 1h;
        config::SupervisorSettings quiet;
        quiet.log_file = "/dev/null";
        REQUIRE(log.configure(quiet));
        run_until(loop, [&] { return !templates.empty(); });
    }

    ForkStart& start() {
        ForkStart& made = starts.emplace_back();
        made.leader = std::move(*origin.start({}, {}, made));
        return made;
    }
    // Lets all happen that needs no time to pass.
    void settle() {
        for (int turn = 0; turn < 5; ++turn) uv_run(&loop.raw(), UV_RUN_NOWAIT);
    }
    TemplateRecord& frozen() {
        templates.back().freeze();
        settle();
        return templates.back();
    }

    io::Loop loop;
    io::Log log{false};
    config::PoolSettings settings;
    std::deque<TemplateRecord> templates;
    std::map<pid_t, Reaper::Exited> followed;
    ForkOrigin origin{loop,
                      log,
                      settings,
                      {.make_template =
                           [this](Forkable::Callbacks callbacks) {
                               templates.push_back({std::move(callbacks)});
                               return std::make_unique<PaperTemplate>(templates.back());
                           },
                       .follow =
                           [this](pid_t pid, Reaper::Exited exited) {
                               return pid > 1 && followed.emplace(pid, std::move(exited)).second;
                           },
                       .forget = [this](pid_t pid) { followed.erase(pid); }}};
    std::deque<ForkStart> starts;
};

TEST_CASE_FIXTURE(Forks, "a start waits for the template, and then for its fork's report") {
    const ForkStart& one = start();
    settle();
    CHECK(templates.back().reports.empty());
    TemplateRecord& parent = frozen();
    CHECK(one.leader->pid() == 0);
    parent.report("100");
    run_until(loop, [&] { return one.executed; });
    CHECK(one.leader->pid() == 100);

    followed.at(100)(3, 0);
    CHECK(!one.exited);
    run_until(loop, [&] { return one.exited; });
    CHECK(one.exit.status == 3);
    CHECK(templates.size() == 1);
}

TEST_CASE_FIXTURE(Forks, "a report that is no pid of a new child fails that start alone") {
    for (int count = 0; count < 4; ++count) start();
    TemplateRecord& parent = frozen();
    for (const char* report : {"cannot fork:\nno room", "", "1", "100"}) parent.report(report);
    run_until(loop, [&] { return starts[3].executed; });
    settle();
    CHECK(starts[0].exit.launch_failure == "cannot fork:\\nno room");
    CHECK(contains(starts[1].exit.launch_failure, "died in the fork"));
    CHECK(contains(starts[2].exit.launch_failure, "died in the fork"));
    CHECK(!parent.killed);
}

TEST_CASE_FIXTURE(Forks, "a template that dies costs only the forks that it had been asked for") {
    for (int count = 0; count < 6; ++count) start();
    TemplateRecord& first = frozen();
    CHECK(first.reports.size() == 4);
    first.die("the template was killed");
    run_until(loop, [&] { return starts[3].exited && templates.size() == 2; });
    TemplateRecord& second = frozen();
    second.report("100");
    second.report("101");
    run_until(loop, [&] { return starts[4].executed && starts[5].executed; });
}

TEST_CASE_FIXTURE(Forks, "a template that fails to load fails its starts, and waits for the next") {
    start();
    start();
    templates.back().die("the template exited");
    for (const ForkStart& each : starts) CHECK(each.exit.launch_failure == "the template exited");
    settle();
    CHECK(origin.template_pid() == 0);
    start();
    CHECK(templates.size() == 2);
}

TEST_CASE_FIXTURE(Forks, "a template that does not fork is woken, and then replaced") {
    ForkStart& one = start();
    const TemplateRecord& parent = frozen();
    run_until(loop, [&] { return parent.resumes > 1; });
    const ForkStart& two = start();
    settle();
    CHECK(parent.reports.size() == 1);

    SUBCASE("which fails its start") {
        settings.rules.start_timeout = 1ms;
        run_until(loop, [&] { return one.exited; });
        CHECK(one.exit.timed_out);
    }
    SUBCASE("though its start was given up") {
        one.leader.reset();
        settings.rules.start_timeout = 1ms;
    }
    run_until(loop, [&] { return templates.size() == 2; });
    CHECK(parent.killed);
    CHECK(!two.exited);
}

TEST_CASE_FIXTURE(Forks, "a start that is given up is not ordered, or not followed") {
    start().leader.reset();
    ForkStart& ordered = start();
    ForkStart& running = start();
    TemplateRecord& parent = frozen();
    REQUIRE(parent.reports.size() == 2);
    ordered.leader.reset();
    parent.report("100");
    parent.report("101");
    run_until(loop, [&] { return running.executed; });
    running.leader.reset();
    CHECK(followed.empty());
}

TEST_CASE_FIXTURE(Forks, "winding down ends the template once no start needs it") {
    start();
    TemplateRecord& parent = frozen();
    origin.wind_down();
    settle();
    CHECK(!parent.killed);
    parent.report("100");
    run_until(loop, [&] { return parent.killed; });
    CHECK(starts[0].executed);
    CHECK(origin.template_pid() == 0);
}

TEST_CASE("a fork replaces the template's streams, reopens what it reads, and shares no more") {
    const auto file = [](int fd, int flags, mode_t mode, ino_t inode, const std::string& name) {
        return OpenFile{.fd = fd, .flags = flags, .mode = mode, .id = {1, inode}, .name = name};
    };
    std::vector files{file(0, O_RDONLY, S_IFIFO, 10, "pipe:[10]"),
                      file(5, O_WRONLY, S_IFIFO, 11, "pipe:[11]"),
                      file(6, O_RDONLY, S_IFREG, 12, "/model"),
                      file(shim::control_fd, O_RDWR, S_IFSOCK, 13, "socket:[13]")};
    const std::vector<FileId> streams{{1, 10}, {1, 11}};
    const auto plan = plan_forks(files, streams, Sharing::harmless);
    REQUIRE(plan);
    std::map<int, int> sources;
    for (const shim::Change& change : *plan) sources[change.fd] = change.source;
    CHECK(sources == std::map<int, int>{{0, shim::first_stream},
                                        {5, shim::first_stream + 1},
                                        {6, shim::Change::reopen}});

    files.push_back(file(7, O_WRONLY, S_IFREG, 14, "/log"));
    CHECK(contains(plan_forks(files, streams, Sharing::harmless).problem().message,
                   "/log (descriptor 7)"));
    CHECK(plan_forks(files, streams, Sharing::anything)->size() == 3);
}

TEST_CASE("a descriptor's name is the rest of its message") {
    CHECK(OpenFile::parse(" 3 1 33188 5 6 0  a b\nc").value_or(OpenFile()).name == " a b\nc");
    CHECK(!OpenFile::parse(" 3 1 x"));
    CHECK(!OpenFile::parse(""));
}

TEST_CASE("the advice about threads goes by their names, and else by the libraries") {
    const auto advice = [](std::string other, std::string maps) {
        return refuse_threads({{"python3", std::move(other)}, std::move(maps)}).message;
    };
    CHECK(contains(advice("python3", "/onnxruntime_pybind11_state.so"), "intra_op_num_threads"));
    CHECK(contains(advice("python3", "/libarrow.so"), "for pyarrow"));
    CHECK(contains(advice("polars-ooc-clea", "/libgomp.so"), "import it in the call"));
    CHECK(!contains(advice("polars-ooc-clea", "/libgomp.so"), "OpenMP"));
    CHECK(!contains(advice("python3", "/libc.so"), "OpenMP"));
    CHECK(contains(advice("python3", ""), "OpenMP"));
}

}  // namespace
}  // namespace procpool::worker
