#include "worker/worker.hpp"

#include <fmt/format.h>

#include "base/text.hpp"
#include "base/units.hpp"
#include "worker/observing/procfs.hpp"

namespace procpool::worker {
namespace {

constexpr Duration time_for_stack = 500ms;
constexpr std::size_t longest_logged_stack = 16 * kibibyte;

}  // namespace

Worker::Worker(Host& host, Observer& observer, Identity identity)
    : host_(host),
      observer_(observer),
      diagnostics_(host.loop, *this,
                   {.forgotten = [this] { output_limit_.renew(); },
                    .readable = [this] { take_earlier_answers(); }}),
      identity_(std::move(identity)),
      process_(host, {.executed = [this] { on_executed(); },
                      .gone = [this](const Exit& exit) { on_gone(exit); },
                      .survived = [this] { on_survived(); }}),
      output_limit_(host.loop, std::bind_front(&Worker::on_output_dropped, this)),
      start_timer_(host.loop, [this] { on_start_timeout(); }),
      advance_(host.loop, [this] { advance(); }),
      end_timer_(host.loop, [this] { end_now(); }),
      // A fork prints nothing: its template had to.
      awaits_output_(settings().ready_output && !settings().preload),
      started_at_(io::now()) {}

Worker::~Worker() {
    if (!directory_.empty()) host_.directories.remove(directory_);
}

void Worker::remove_directory(io::Callback removed) {
    if (directory_.empty()) return removed();
    host_.directories.remove(std::exchange(directory_, {}), std::move(removed));
}

Outcome Worker::start() {
    const auto directory =
        identity_.program->origin().make_directory(host_.directories, settings().user);
    if (!directory) return directory.problem();
    directory_ = *directory;
    Launch launch{.slot = identity_.slot, .index = identity_.index, .directory = directory_};
    if (auto prepared = prepare(launch); !prepared) return prepared;
    address_ = launch.address;
    if (settings().stderr_use != config::Stderr::merge) {
        auto errors = diagnostics_.open();
        if (!errors) return errors.problem();
        launch.errors = std::move(*errors);
    }
    auto started = process_.start(identity_.program->origin(), std::move(launch));
    if (!started) return started;
    // A fork's time begins when it exists. Its origin times the template, and the fork itself.
    if (!settings().preload) start_clock();
    return {};
}

void Worker::on_executed() {
    if (phase_ == Phase::launching) {
        phase_ = Phase::loading;
        if (settings().preload) start_clock();
    }
    const auto exceeded = [this](Reason reason, std::string what) {
        stopping() ? process_.kill() : condemn(reason, std::move(what));
    };
    limits_ = host_.census.watch(pid(), settings().limits, exceeded, settings().sandbox);
    advance_.schedule();
}

void Worker::start_clock() {
    started_at_ = io::now();
    start_timer_.set(started_at_ + settings().rules.start_timeout);
}

void Worker::stop(Reason reason, bool healthy) {
    const std::string call_id(running_call());
    unneeded_ = healthy && (warming_up() || (!settings().worker_socket && !has_replied()));
    if (unneeded_) diagnostics_.drain();
    healthy = healthy && phase_ == Phase::ready;
    phase_ = Phase::stopping;
    start_timer_.cancel();
    // Where workers are replaced all the time, a pool would spend its places on waiting.
    if (settings().rules.traits.max_uses > 0) process_.wait_for_no_sleepers();
    end_after_stack(reason, call_id, [this, patience = hang_up(healthy)] {
        process_.terminate(patience, settings().stop_timeout, settings().stop_signal);
    });
}

io::Background::Job Worker::read_stack(std::function<void(std::string)> done) const {
    return host_.stacks.run(
        [question = stack_question(), asked = io::now()] {
            // When many workers are stuck at once, the later ones get less time.
            return worker::read_stack(question,
                                      std::max<Duration>(asked + time_for_stack - io::now(), 20ms));
        },
        std::move(done));
}

void Worker::log_stack(std::string_view call_id) {
    if (stack_reading_ || host_.log.avoids_repeats()) return;
    stack_reading_ = read_stack([this, id = std::string(call_id)](const std::string& stack) {
        stack_reading_ = {};
        if (!stack.empty())
            host_.log.event({.level = io::Level::warn,
                             .event = "stack",
                             .pool = settings().name,
                             .pid = pid(),
                             .message = first_bytes(chomp(stack), longest_logged_stack),
                             .id = id});
        end_now();
    });
}

void Worker::end_after_stack(Reason reason, std::string_view call_id, io::Callback end) {
    if (end_) return;
    const bool out_of_time = reason == Reason::call_timeout || reason == Reason::lease_timeout ||
                             reason == Reason::drain_timeout;
    if (!out_of_time || pid() == 0 || process_.exited() || host_.log.avoids_repeats()) return end();
    end_ = std::move(end);
    end_timer_.set_after(time_for_stack + 100ms);
    log_stack(call_id);
}

void Worker::end_now() {
    end_timer_.cancel();
    if (end_) std::exchange(end_, {})();
}

// A killed process that has not run since still takes what arrives in its pipe, and the request
// would then look as if it had crashed the worker. Looking costs as much as a call, so it stops
// while calls follow without pause: a kill could then as well have hit one mid-request.
bool Worker::was_just_killed() {
    return identity_.program->follows_pause(host_.loop.turn_began()) && is_dying(pid(), stat_file_);
}

void Worker::on_lines(std::string_view lines) {
    // An interpreter that is signalled as it loads may print a traceback, and nothing is wrong.
    const bool our_doing = unneeded_ && process_.signalled();
    const auto logged = settings().sandbox ? output_limit_.admit(lines, running_call()) : lines;
    if (!logged.empty()) {
        host_.log.output(settings().name, pid(), logged,
                         our_doing ? io::Level::debug : io::Level::warn, running_call());
    }
    if (!awaits_output_) return;
    protocol::LineSplitter().feed(lines, [this](std::string_view line) {
        awaits_output_ = awaits_output_ && !settings().ready_output->matches(line);
    });
    // Not at once: the lines that came with this one are banner too.
    if (!awaits_output_) advance_.schedule();
}

void Worker::on_output_dropped(const std::string& message, const std::string& call) {
    host_.log.event({.level = io::Level::warn,
                     .event = "limit",
                     .pool = settings().name,
                     .pid = pid(),
                     .message = message,
                     .id = call});
}

void Worker::advance() {
    if (phase_ != Phase::loading || awaits_output_ || awaits_greeting() || dying()) return;
    phase_ = Phase::confirming;
    confirm_ready();
}

void Worker::become_ready() {
    if (dying()) return;
    phase_ = Phase::ready;
    note_loaded();
    start_timer_.cancel();
    observer_.on_ready();
}

void Worker::on_start_timeout() {
    // The supervisor may have been the one that stalled.
    diagnostics_.drain();
    take_last_signs();
    advance();
    if (!warming_up() || dying()) return;
    const std::string setback = last_setback();
    const char* awaited = awaits_output_       ? "print a line that matches --ready-output"
                          : awaits_greeting()  ? "load and say that it is ready"
                          : !setback.empty()   ? "pass its probe"
                          : settings().binds() ? "listen on its address"
                          : settings().probe   ? "answer --probe"
                                               : "start";
    report({.reason = Reason::start_timeout,
            .detail = fmt::format("did not {} within --start-timeout {}", awaited,
                                  format_duration(settings().rules.start_timeout)),
            .never_served = true,
            .advice = setback.empty() ? silence_hint() : "it " + setback});
}

void Worker::report(Fault fault) {
    if (stopping()) return;
    phase_ = Phase::failing;
    add_stderr(fault);
    observer_.on_fault(std::move(fault));
}

void Worker::condemn(Reason reason, std::string detail, std::string advice) {
    if (stopping() || pending_fault_) return;
    phase_ = Phase::failing;
    pending_fault_ = Fault{reason, std::move(detail), false, std::move(advice)};
    end_after_stack(reason, running_call(), [this] { process_.kill(); });
}

void Worker::on_survived() {
    host_.log.event({.level = io::Level::error,
                     .event = "limit",
                     .pool = settings().name,
                     .pid = pid(),
                     .message = "it cannot be signalled, or SIGKILL does not end it, so it is left "
                                "running; if it changes its user, run procpool as root"});
}

void Worker::on_gone(const Exit& exit) {
    limits_ = {};
    end_ = {};
    start_timer_.cancel();
    take_earlier_answers();
    diagnostics_.drain();
    Fault fault{exit.clean() ? Reason::exited : Reason::crashed, exit.describe()};
    fault.output = exit.output;
    fault.signal = exit.signal;
    if (exit.signal == 0 && exit.launch_failure.empty()) fault.exit_status = exit.status;
    if (!exit.launch_failure.empty()) fault.reason = Reason::start_failed;
    if (exit.timed_out) fault.reason = Reason::start_timeout;
    if (!stopping()) conclude(exit, fault);
    if (pending_fault_) {
        fault.reason = pending_fault_->reason;
        fault.detail = pending_fault_->detail;
        fault.advice = pending_fault_->advice;
    }
    add_stderr(fault);
    output_limit_.renew();
    observer_.on_gone(std::move(fault));
}

void Worker::add_stderr(Fault& fault) {
    diagnostics_.drain();
    if (!diagnostics_.silent()) fault.output = diagnostics_.tail();
    const std::string hint = sandbox::hint_for(settings().confinement.get(), fault.output);
    if (!hint.empty() && !contains(fault.detail, hint)) fault.advice = hint;
}

}  // namespace procpool::worker
