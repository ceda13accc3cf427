#include "cli/map/printer.hpp"

#include "cli/output.hpp"
#include "io/json.hpp"

namespace procpool::cli {

Printer::Printer(const Plan& plan, ProgressBar& bar)
    : plan_(plan),
      bar_(bar),
      // Paths that came with NULs may hold a newline, so they are printed with NULs too.
      line_end_(plan.output && !plan.json ? plan.separator : '\n'),
      shares_terminal_(::isatty(STDOUT_FILENO) != 0),
      queue_(line_end_, spool_),
      failures_(plan.files) {}

void Printer::take(JobPointer job) {
    Spool::Piece printed = spool_.keep(take_line(*job));
    const std::size_t size = job->text.size() + job->error.size() + printed.size;
    const std::size_t index = plan_.unordered ? 0 : job->line - next_line();
    if (index >= waiting_.size()) waiting_.resize(index + 1);
    waiting_bytes_ += size;
    waiting_[index] = {std::move(job), std::move(printed), size};
    while (!waiting_.empty() && waiting_.front().job) print_first();
}

void Printer::give_up_waiting() {
    const auto says_nothing = [](const JobPointer& job) {
        return !job || (job->text.empty() && !job->failed());
    };
    while (!waiting_.empty() && says_nothing(waiting_.back().job)) waiting_.pop_back();
    while (!waiting_.empty()) print_first();
}

void Printer::print_first() {
    auto [job, printed, size] = std::move(waiting_.front());
    waiting_.pop_front();
    ++printed_;
    waiting_bytes_ -= size;
    if (!job && !plan_.json) printed = spool_.keep({line_end_});
    queue_.push(std::move(printed));
    if (!job || !job->failed()) return;
    if (const std::string message = failures_.add(*job); !message.empty()) {
        bar_.hide();
        complain(message);
    }
}

// Leaves the job without its reply.
std::string Printer::take_line(Job& job) const {
    std::string line = plan_.json ? describe(job) : "";
    std::string reply = std::move(job.reply);
    if (!plan_.json && !job.failed())
        line = plan_.output ? std::string(job.output) : std::move(reply);
    if (plan_.output || !line.ends_with('\n')) line += line_end_;
    return line;
}

std::string Printer::describe(const Job& job) const {
    io::Fields fields{{"line", static_cast<std::int64_t>(job.line)}, {"request", job.text}};
    if (job.failed()) {
        fields.push_back({"error", job.error});
    } else {
        fields.push_back(
            {plan_.output ? "output" : "reply", plan_.output ? job.output : job.reply});
    }
    return io::to_json(fields);
}

void Printer::write(Duration patience) {
    if (shares_terminal_ && queue_.size() > 0) bar_.hide();
    queue_.write(patience);
}

}  // namespace procpool::cli
