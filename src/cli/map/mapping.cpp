#include "cli/map/mapping.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.hpp"
#include "cli/output.hpp"
#include "cli/target.hpp"

namespace procpool::cli {
namespace {

// With this much unread by stdout's reader, no more lines are taken.
constexpr std::size_t unread_output = mebibyte;
// Up to this much input is read ahead, so that the progress bar can learn a pipe's length.
constexpr std::size_t input_ahead = 8 * mebibyte;
// A long run of lines that need no worker, as from the journal, must not delay replies or signals.
constexpr Duration longest_intake = 20ms;
constexpr Duration tick = 100ms;

JobQueue::Rules rules_for(const Plan& plan, const Route& route) {
    // With --halt, no job may wait at the supervisor: it would run before the halt could reach it.
    const std::size_t running_at_once = route.workers * route.batch * route.concurrency;
    return {.places = plan.halt ? running_at_once : route.lanes * route.depth,
            .workers = route.workers,
            .batch = route.batch,
            .retries = plan.retries,
            .private_pool = route.socket.empty()};
}

}  // namespace

Mapping::Mapping(const Plan& plan, Route route, PoolLog& log)
    : plan_(plan),
      log_(log),
      journal_(plan.journal ? std::optional<Journal>(std::in_place, *plan.journal, route.identity,
                                                     route.textual)
                            : std::nullopt),
      input_(plan.separator, plan.raw, route.largest_request),
      files_{route.largest_request, route.textual, plan.raw},
      jobs_(rules_for(plan, route)),
      dispatcher_(std::move(route), jobs_),
      printer_(plan, bar_) {
    if (plan.output) outputs_.emplace(*plan.output);
}

template <class Step> bool Mapping::attempt(Step step) {
    try {
        step();
        return true;
    } catch (const Fatal& fatal) {
        stop(fatal.status(), fatal.what());
        return false;
    }
}

Mapping::Ending Mapping::run() {
    while (true) {
        if (journal_ && journal_->until_due() == Duration()) commit();
        printer_.write();
        look_for_reasons_to_stop();
        Intake intake = Intake::wants_none;
        attempt([&] { intake = take_lines(); });
        collect();
        if (ending_ && jobs_.idle()) printer_.give_up_waiting();
        if (is_over()) break;
        if (log_.until_due() == Duration()) {
            bar_.hide();
            log_.print_due();
        }
        bar_.show(progress_);
        wait(intake);
        collect();
    }
    commit();
    printer_.give_up_waiting();
    printer_.write(tick);
    summarize();
    Ending ending = ending_.value_or(Ending{progress_.failed == 0 ? EX_OK : EX_SOFTWARE});
    ending.last_words = std::move(last_words_);
    return ending;
}

// ---- From the input to the pool

Mapping::Intake Mapping::take_lines() {
    const auto deadline = Clock::now() + longest_intake;
    const bool lines_are_slow = plan_.files || outputs_ || journal_;
    while (has_room()) {
        const std::size_t offset = input_.offset();
        auto line = input_.next();
        if (!line) return input_.exhausted() ? Intake::wants_none : Intake::needs_input;
        auto job = std::make_unique<Job>(Job{input_.count(), input_.offset() - offset});
        if (*line) {
            job->text = std::move(**line);
        } else {
            job->error = Error(Code::bad_request, line->problem().message).what();
        }
        begin(std::move(job));
        if (lines_are_slow && Clock::now() > deadline) return Intake::had_its_turn;
    }
    return Intake::wants_none;
}

bool Mapping::has_room() const {
    const std::size_t ahead = input_.count() + 1 - printer_.next_line();
    return !ending_ && jobs_.wants_jobs() && !holds_too_much() &&
           ahead < std::max(window_lines, 2 * jobs_.places()) &&
           printer_.queue().size() < unread_output;
}

bool Mapping::holds_too_much() const {
    return printer_.waiting_bytes() + printer_.queue().size() > window_bytes;
}

void Mapping::begin(JobPointer job) {
    if (job->text.empty()) return conclude(std::move(job));
    if (journal_) journal_->number(*job);
    if (const Outcome prepared = prepare(*job); !prepared) {
        job->error = prepared.problem().message;
        record(*job);
        return conclude(std::move(job));
    }
    if (!journal_ || !journal_->recall(*job, plan_.skip_failed)) {
        bar_.begin_work();
        return jobs_.submit(std::move(job));
    }
    ++(job->failed() ? skipped_ : recalled_);
    conclude(std::move(job));
}

Outcome Mapping::prepare(Job& job) {
    if (outputs_) {
        if (Outcome assigned = assign_output(job); !assigned) return assigned;
    }
    if (!plan_.files) return {};
    if (journal_ && journal_->includes(job.text)) return Problem{"it is the journal"};
    auto content = files_.read(job.text);
    if (!content) return content.problem();
    job.content = std::move(*content);
    return {};
}

Outcome Mapping::assign_output(Job& job) {
    if (!journal_) return outputs_->assign(job);
    if (const auto owner = journal_->owner_of_output(job, *outputs_)) {
        return Problem{fmt::format("the output {} belongs to {}, which is in the journal",
                                   printable(outputs_->path_for(job.line, job.text)),
                                   quote(*owner))};
    }
    if (Outcome assigned = outputs_->assign(job); !assigned) return assigned;
    return journal_->includes(job.output) ? Problem{"the output is the journal"} : Outcome();
}

void Mapping::wait(Intake intake) {
    // When too much output is held, send only the line that is next to be printed, since its reply
    // frees the rest. If stdout's reader is the one that is behind, send nothing.
    const std::size_t awaited = printer_.queue().size() < unread_output ? printer_.next_line() : 0;
    jobs_.send_up_to(holds_too_much() ? awaited : JobQueue::every_line);

    Duration longest = std::min(log_.until_due(), bar_.enabled() ? tick : forever);
    if (journal_) longest = std::min(longest, journal_->until_due());
    if (intake == Intake::had_its_turn) longest = {};
    const bool reads_ahead = bar_.needs_total() && input_.bytes_ahead() < input_ahead;
    const bool reads = (intake == Intake::needs_input || reads_ahead) && !input_.ended();
    const int input = reads && !ending_ ? STDIN_FILENO : -1;
    std::array others{pollfd{input, POLLIN, 0}, log_.wanted(), printer_.queue().wanted(),
                      interrupts_.wanted()};
    dispatcher_.turn(others, longest);
    if (others[0].revents != 0) attempt([this] { input_.read(); });
    if (input_.ended()) bar_.set_total(input_.offset() + input_.bytes_ahead());
    if (others[1].revents != 0) log_.read();
}

// ---- From an outcome to the journal and the output

void Mapping::collect() {
    while (JobPointer job = jobs_.take_finished()) {
        ++progress_.new_lines;
        progress_.new_bytes += job->input_bytes;
        if (job->call_error) log_.leave_out(*job->call_error);
        record(*job);
        conclude(std::move(job));
    }
}

void Mapping::record(const Job& job) {
    if (journal_ && !attempt([&] { journal_->record(job); })) journal_.reset();
}

void Mapping::commit() {
    if (journal_ && !attempt([&] { journal_->commit(); })) journal_.reset();
}

void Mapping::conclude(JobPointer job) {
    job->content.reset();
    if (!job->failed() && !job->output.empty()) save(*job);
    ++progress_.lines;
    progress_.input_bytes += job->input_bytes;
    if (job->failed()) ++progress_.failed;
    if (plan_.halt && !ending_ &&
        plan_.halt->reached(progress_.failed - skipped_, progress_.lines - skipped_)) {
        stop(EX_SOFTWARE, "--halt was reached, so no more lines were sent");
    }
    printer_.take(std::move(job));
}

void Mapping::save(Job& job) {
    std::string bytes = std::exchange(job.reply, {});
    if (files_.textual) bytes = as_line(std::move(bytes));
    const int error = write_whole_file(job.output, bytes);
    if (error == 0) return;
    job.error = system_problem("cannot write " + printable(job.output), error).message;
    if (error == ENOSPC || error == EDQUOT) {
        stop(EX_IOERR, "there is no room for the output, so no more lines were sent");
    }
}

// ---- The end

void Mapping::look_for_reasons_to_stop() {
    // Signals first, since Ctrl-C also ends the reader of stdout.
    const int signals = interrupts_.count();
    if (signals > 0 && !ending_ && !jobs_.idle() && ::isatty(STDERR_FILENO) != 0) {
        bar_.hide();
        complain("waiting for the running calls; press Ctrl-C again to end them");
    }
    if (signals > 0) stop(Interrupts::exit_status(), "");
    if (signals > 1) ending_->at_once = true;
    if (const auto& fatal_error = jobs_.fatal_error()) {
        stop(exit_status(fatal_error->code()), in_lines(*fatal_error));
    }
    if (const int error = printer_.queue().error(); error != 0) {
        const bool reader_left = error == EPIPE;
        stop(EX_IOERR, reader_left ? "" : system_problem("cannot write to stdout", error).message);
        ending_->reader_left = reader_left;
    }
}

// The first reason gives the status.
void Mapping::stop(int status, const std::string& message) {
    if (!ending_) ending_ = Ending{status};
    if (!message.empty() && std::ranges::find(last_words_, message) == last_words_.end()) {
        last_words_.push_back(message);
    }
    jobs_.stop();
}

bool Mapping::is_over() const {
    if (ending_ && ending_->at_once) return true;
    // With stdout broken and no journal or --output, further replies would only be thrown away.
    if (printer_.queue().error() != 0 && !journal_ && !outputs_) return true;
    return (ending_ || input_.exhausted()) && jobs_.idle() && printer_.queue().size() == 0;
}

void Mapping::summarize() {
    bar_.hide();
    if (progress_.failed == 0 && ::isatty(STDERR_FILENO) == 0) return;
    std::ranges::move(printer_.failures().summary(), std::back_inserter(last_words_));
    std::string summary = fmt::format("{} done", progress_.lines - progress_.failed);
    if (recalled_ > 0) summary += fmt::format(" ({} from the journal)", recalled_);
    summary += fmt::format(", {} failed", progress_.failed);
    if (skipped_ > 0) summary += fmt::format(" ({} skipped, from the journal)", skipped_);
    summary +=
        fmt::format(", in {:.1f}s", std::chrono::duration<double>(Clock::now() - began_).count());
    if (!input_.exhausted() || progress_.lines < input_.count()) {
        summary += "; stopped before the end";
    }
    last_words_.push_back(std::move(summary));
}

}  // namespace procpool::cli
