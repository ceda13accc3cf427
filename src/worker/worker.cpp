#include "worker/worker.hpp"

#include <fmt/core.h>

#include "worker/procfs.hpp"

namespace procpool::worker {

Worker::Worker(Host& host, Observer& observer, Settings settings)
    : host_(host),
      observer_(observer),
      diagnostics_(host.loop, [this](std::string_view line) { log_line(line); }),
      settings_(std::move(settings)),
      process_(host, {.executed =
                          [this] {
                              if (phase_ == Phase::launching) phase_ = Phase::loading;
                              advance_.schedule();
                          },
                      .gone = [this](const Exit& exit) { on_gone(exit); }}),
      start_timer_(host.loop, [this] { on_start_timeout(); }),
      advance_(host.loop, [this] { advance(); }),
      awaits_output_(settings_->ready_output.has_value()),
      started_at_(io::now()) {}

Worker::~Worker() {
    if (!directory_.empty()) host_.directories.remove(directory_);
}

Outcome Worker::start(std::size_t slot) {
    const auto directory = host_.directories.make(settings().user);
    if (!directory) return directory.problem();
    directory_ = *directory;
    Launch launch{.slot = slot, .directory = directory_};
    if (auto prepared = prepare(launch); !prepared) return prepared;
    address_ = launch.address;
    if (settings().stderr_use != config::Stderr::merge) {
        auto errors = diagnostics_.open();
        if (!errors) return errors.problem();
        launch.errors = std::move(*errors);
    }
    if (auto started = process_.start(settings(), launch); !started) return started;
    started_at_ = io::now();
    start_timer_.set(started_at_ + settings().rules.start_timeout);
    return {};
}

void Worker::stop() {
    phase_ = Phase::stopping;
    start_timer_.cancel();
    hang_up();
    process_.terminate(settings().stop_timeout);
}

// A killed process that has not run since still takes what arrives in its pipe, and the request
// would then look as if it had crashed the worker. Looking costs as much as a call, so it stops
// while calls follow without pause: a kill could then as well have hit one mid-request.
bool Worker::was_just_killed() {
    const Time now = host_.loop.turn_began();
    if (now - std::exchange(host_.last_request, now) > 2ms) host_.requests_in_a_row = 0;
    return ++host_.requests_in_a_row <= 32 && is_dying(pid());
}

void Worker::log_line(std::string_view line) {
    if (!line.empty()) host_.log.output(settings().name, pid(), line);
    if (awaits_output_ && settings().ready_output->matches(line)) {
        awaits_output_ = false;
        advance_.schedule();  // Not at once: the lines that came with this one are banner too.
    }
}

void Worker::advance() {
    if (phase_ != Phase::loading || awaits_output_ || dying()) return;
    phase_ = Phase::confirming;
    confirm_ready();
}

void Worker::become_ready() {
    if (dying()) return;
    phase_ = Phase::ready;
    start_timer_.cancel();
    observer_.on_ready();
}

void Worker::on_start_timeout() {
    // The supervisor may have been the one that stalled.
    diagnostics_.drain();
    catch_up();
    advance();
    if (!warming_up() || dying()) return;
    const char* awaited = awaits_output_       ? "print a line that matches --ready-output"
                          : settings().binds() ? "listen on its address"
                          : settings().probe   ? "answer --probe"
                                               : "start";
    report_silence({.reason = Reason::start_timeout,
                    .detail = fmt::format("did not {} within --start-timeout {}", awaited,
                                          format_duration(settings().rules.start_timeout)),
                    .unused = true});
}

void Worker::report(Fault fault) {
    if (stopping()) return;
    phase_ = Phase::failing;
    add_stderr(fault);
    observer_.on_fault(std::move(fault));
}

void Worker::report_silence(Fault fault) {
    if (const auto hint = silence_hint(); !hint.empty() && may_be_reading_stdin(pid())) {
        fault.detail += "; " + hint;
    }
    report(std::move(fault));
}

void Worker::condemn(Reason reason, std::string detail) {
    if (stopping() || sentence_) return;
    phase_ = Phase::failing;
    sentence_ = Fault{reason, std::move(detail)};
    process_.kill();
}

void Worker::on_gone(const Exit& exit) {
    start_timer_.cancel();
    diagnostics_.drain();
    Fault fault{exit.clean() ? Reason::exited : Reason::crashed, exit.describe()};
    if (!exit.launch_failure.empty()) fault.reason = Reason::start_failed;
    if (!stopping()) conclude(exit, fault);
    if (sentence_) {
        fault.reason = sentence_->reason;
        fault.detail = sentence_->detail;
    }
    add_stderr(fault);
    observer_.on_gone(std::move(fault));
}

void Worker::add_stderr(Fault& fault) {
    diagnostics_.drain();
    if (!diagnostics_.silent()) fault.detail += "; stderr: " + diagnostics_.tail();
}

}  // namespace procpool::worker
