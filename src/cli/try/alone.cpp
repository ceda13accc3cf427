#include "cli/try/alone.hpp"

#include <sys/resource.h>
#include <sysexits.h>

#include "base/units.hpp"
#include "cli/wording.hpp"
#include "io/operator_signal.hpp"
#include "worker/launching/exec_origin.hpp"
#include "worker/launching/process.hpp"
#include "worker/launching/streams.hpp"
#include "worker/printing/diagnostics.hpp"

namespace procpool::cli {
namespace {

worker::Launcher load_launcher() {
    rlimit files{};
    ::getrlimit(RLIMIT_NOFILE, &files);
    return require(worker::Launcher::load(files.rlim_cur), EX_OSERR);
}

class LoneProcess final : Pinned, worker::Transcript::Reader {
public:
    explicit LoneProcess(const config::PoolSettings& pool) : pool_(pool) {
        worker::Launch launch{.directory = require(host_.directories.make({}), EX_OSERR)};
        worker::Streams ends = require(worker::make_stdio_streams(pool, launch), EX_OSERR);
        if (pool.stderr_use != config::Stderr::merge) {
            launch.errors = require(errors_.open(), EX_OSERR);
        }
        stdin_.open(std::move(ends.input));
        stdout_.open(std::move(ends.output));
        stdout_.want({.read = true});
        require(process_.start(origin_, std::move(launch)), EX_OSERR);
    }

    Run run(const Texts& requests, Pace pace) {
        for (const std::string& request : requests) send(request);
        await_silence(pace.hold);
        run_.cut_short = is_over();
        run_.printed_early = run_.output.size();
        stdin_.close();
        await_silence(pace.linger);
        errors_.drain();
        run_.said = labelled("stderr", errors_.tail());
        return std::move(run_);
    }

private:
    // Returns when the program has read all of the request.
    void send(const std::string& request) {
        const std::string framed = request + pool_.framing.after(protocol::stand_in_nonce);
        std::size_t written = 0;
        std::size_t read = 0;
        deadline_ = io::now() + (run_.has_read ? pool_.call_timeout : pool_.rules.start_timeout);
        while (read < framed.size() && !is_over()) {
            const auto sent = io::write_some(stdin_.fd(), std::string_view(framed).substr(written));
            written += sent.count;
            stdin_.want({.write = written < framed.size() && !sent.ended});
            turn();
            read = written - worker::unread_bytes(stdin_.fd());
            if (read == 0 || std::exchange(run_.has_read, true)) continue;
            run_.load_time = io::now() - started_;
            run_.time = std::max(run_.time, run_.load_time);
            deadline_ = io::now() + pool_.call_timeout;
        }
    }

    void await_silence(Duration length) {
        last_output_ = io::now();
        deadline_ = io::now() + (run_.has_read ? pool_.call_timeout : pool_.rules.start_timeout);
        while (io::now() - last_output_ < length && !is_over()) turn();
    }

    // Nothing tells us when a pipe has been read, so no turn lasts long.
    void turn() {
        tick_.set_after(1ms);
        loop_.run();
        if (signal_ != 0) throw Fatal(128 + signal_, "interrupted");
        worker::drain_stream(stdout_.fd(), [this] { return read_output(); });
        if (run_.output.size() > pool_.framing.max_reply) {
            run_.status.reset();
            run_.ending = "printed more than --max-reply " + format_size(pool_.framing.max_reply);
        } else if (io::now() > deadline_ && !is_over()) {
            run_.ending = run_.has_read ? "was not done within --call-timeout " +
                                              format_duration(pool_.call_timeout)
                                        : "did not read its stdin within --start-timeout " +
                                              format_duration(pool_.rules.start_timeout);
        }
    }

    std::size_t read_output() {
        if (!stdout_ || run_.output.size() > pool_.framing.max_reply) return 0;
        const io::Chunk chunk(stdout_.fd());
        run_.output += chunk.bytes();
        if (chunk.count > 0) {
            last_output_ = io::now();
            run_.time = last_output_ - started_;
        }
        if (chunk.ended) stdout_.close();
        return chunk.count;
    }

    void on_gone(const worker::Exit& exit) {
        run_.exited = true;
        if (exit.signal == 0 && exit.launch_failure.empty()) run_.status = exit.status;
        run_.ending = exit.describe();
        run_.time = io::now() - started_;
    }

    [[nodiscard]] bool is_over() const { return !run_.ending.empty(); }
    void on_lines(std::string_view) override {}
    [[nodiscard]] bool studies_lines() const override { return false; }

    const config::PoolSettings& pool_;
    Run run_;
    int signal_ = 0;
    io::Loop loop_;
    io::OperatorSignal on_interrupt_{loop_, SIGINT, [this] { signal_ = SIGINT; }};
    io::OperatorSignal on_terminate_{loop_, SIGTERM, [this] { signal_ = SIGTERM; }};
    io::Log log_{false};
    worker::Host host_{loop_, log_, load_launcher()};
    worker::ExecOrigin origin_{host_, pool_};
    worker::Process process_{host_,
                             {.executed = [] {},
                              .gone = [this](const worker::Exit& exit) { on_gone(exit); },
                              .survived = [] {}}};
    worker::Diagnostics errors_{loop_, *this};
    io::Watch stdin_{loop_, [this](io::Readiness) { loop_.stop(); }};
    io::Watch stdout_{loop_, [this](io::Readiness) { loop_.stop(); }};
    io::Timer tick_{loop_, [this] { loop_.stop(); }};
    Time started_ = io::now();
    Time last_output_{};
    Time deadline_{};
};

}  // namespace

Run run_alone(const config::PoolSettings& pool, const Texts& requests, Pace pace) {
    return LoneProcess(pool).run(requests, pace);
}

}  // namespace procpool::cli
