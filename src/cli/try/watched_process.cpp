#include "cli/try/watched_process.hpp"

#include <sys/resource.h>
#include <sysexits.h>

#include "cli/command.hpp"
#include "worker/launching/streams.hpp"
#include "worker/speaking/gate.hpp"

namespace procpool::cli {
namespace {

worker::Launcher load_launcher() {
    rlimit files{};
    ::getrlimit(RLIMIT_NOFILE, &files);
    return require(worker::Launcher::load(files.rlim_cur), EX_OSERR);
}

}  // namespace

WatchedProcess::WatchedProcess(const config::PoolSettings& settings)
    : settings_(settings),
      host_{loop_, log_, load_launcher()},
      process_(host_, {.executed = [] {},
                       .gone =
                           [this](const worker::Exit& exit) {
                               gone_ = true;
                               exit_ = exit;
                           },
                       .survived = [] {}}) {
    worker::Launch launch{.directory = require(host_.directories.make({}), EX_OSERR)};
    worker::Streams ends = require(worker::make_stdio_streams(settings, launch), EX_OSERR);
    if (settings.stderr_use != config::Stderr::merge) {
        launch.errors = require(errors_.open(), EX_OSERR);
    }
    stdin_.open(std::move(ends.input));
    stdout_.open(std::move(ends.output));
    stdout_.want({.read = true});
    require(process_.start(origin_, std::move(launch)), EX_OSERR);
}

WatchedProcess::Pause WatchedProcess::await_start(Duration limit) {
    worker::Precedent none;
    worker::Gate gate(false, none);
    gate.begin_wait(io::now(), limit / 2);
    return await(limit, [&]() -> std::optional<Pause> {
        if (gate.on_survey(survey(), io::now()) != worker::Gate::Step::open) return std::nullopt;
        return gate.start() == worker::Gate::Start::unseen ? Pause::quiet : Pause::wants_input;
    });
}

WatchedProcess::Pause WatchedProcess::await_read(Duration limit) {
    return await(limit,
                 [this] { return has_read_all() ? std::optional(Pause::quiet) : std::nullopt; });
}

WatchedProcess::Pause WatchedProcess::await_rest(Duration limit, Duration patience) {
    Time last_look = io::now();
    std::size_t printed = output_.size();
    Duration silence{};
    int idle_looks = 0;
    return await(limit, [&]() -> std::optional<Pause> {
        const Duration passed = io::now() - last_look;
        last_look += passed;
        const bool has_read = has_read_all();
        const worker::Survey found = survey();
        const bool printing = std::exchange(printed, output_.size()) != output_.size();
        // An event loop that has finished need not poll its input, so only time can tell.
        const bool at_work = found.running || (found.seen == worker::Seen::busy && !found.polls);
        const bool still = has_read && !printing && !at_work;
        if (!has_read || printing) silence = {};
        if (still) silence += passed;
        // More than once, since the threads are not all seen at the same moment.
        const bool idle = still && found.plain && !found.polls && !found.has_alarm;
        idle_looks = idle ? idle_looks + 1 : 0;
        if (idle_looks == 3) return Pause::wants_input;
        return silence > patience ? std::optional(Pause::quiet) : std::nullopt;
    });
}

worker::Survey WatchedProcess::survey() const {
    using worker::stream_name;
    return worker::take_survey(process_.pid(), {stream_name(stdin_.fd()), stream_name(stdout_.fd()),
                                                stream_name(errors_.fd())});
}

template <class Look> WatchedProcess::Pause WatchedProcess::await(Duration limit, Look look) {
    for (const Time deadline = io::now() + limit;;) {
        turn();
        const std::optional<Pause> pause = process_.exited() ? std::nullopt : look();
        worker::drain_stream(stdout_.fd(), [this] { return read_output(); });
        if (output_.size() > settings_.framing.max_reply) return Pause::too_much_output;
        if (gone_) return Pause::exited;
        if (pause) return *pause;
        if (io::now() > deadline) return Pause::overdue;
    }
}

void WatchedProcess::stop() {
    stdin_.close();
    process_.terminate(settings_.exit_timeout, settings_.stop_timeout, settings_.stop_signal);
    while (!gone_) turn();
}

void WatchedProcess::turn() {
    if (stdin_) {
        const io::Transfer sent = io::write_some(stdin_.fd(), unwritten_);
        unwritten_.erase(0, sent.count);
        stdin_.want({.write = !unwritten_.empty() && !sent.ended});
        if (closing_ && (unwritten_.empty() || sent.ended)) stdin_.close();
    }
    tick_.set_after(2ms);
    loop_.run();
    if (signal_ != 0) throw Fatal(128 + signal_, "interrupted");
}

std::size_t WatchedProcess::read_output() {
    if (!stdout_) return 0;
    const io::Chunk chunk(stdout_.fd());
    if (output_.size() <= settings_.framing.max_reply) output_ += chunk.bytes();
    if (chunk.count > 0) last_output_at_ = io::now();
    if (chunk.ended) stdout_.close();
    return chunk.count;
}

bool WatchedProcess::has_read_all() const {
    return !stdin_ || (unwritten_.empty() && worker::unread_bytes(stdin_.fd()) == 0);
}

std::string WatchedProcess::said() {
    errors_.drain();
    return labelled("stderr", errors_.tail());
}

}  // namespace procpool::cli
