#include "cli/map/printer.hpp"

#include <fmt/format.h>

#include "base/text.hpp"
#include "cli/output.hpp"
#include "io/json.hpp"

namespace procpool::cli {
namespace {

std::size_t size_of(const Job& job) {
    return job.text.size() + job.reply.size() + job.error.size();
}

}  // namespace

Printer::Printer(const Plan& plan, ProgressBar& bar)
    : plan_(plan),
      bar_(bar),
      // Paths that may hold a newline leave as they came.
      line_end_(plan.output && !plan.json ? plan.separator : '\n'),
      shares_terminal_(::isatty(STDOUT_FILENO) != 0),
      queue_(line_end_) {}

void Printer::take(JobPointer job) {
    if (plan_.unordered) {
        ++printed_;
        return print(*job);
    }
    const std::size_t index = job->line - next_line();
    if (index >= waiting_.size()) waiting_.resize(index + 1);
    waiting_bytes_ += size_of(*job);
    waiting_[index] = std::move(job);
    while (!waiting_.empty() && waiting_.front()) print_first();
}

void Printer::give_up_waiting() {
    const auto says_nothing = [](const JobPointer& job) {
        return !job || (job->text.empty() && !job->failed());
    };
    while (!waiting_.empty() && says_nothing(waiting_.back())) waiting_.pop_back();
    while (!waiting_.empty()) print_first();
}

void Printer::print_first() {
    const JobPointer job = std::move(waiting_.front());
    waiting_.pop_front();
    ++printed_;
    if (job) {
        waiting_bytes_ -= size_of(*job);
        print(*job);
    } else if (!plan_.json) {
        queue_.back() += line_end_;
    }
}

void Printer::print(const Job& job) {
    if (job.failed()) {
        bar_.hide();
        const std::string file = plan_.files ? printable(first_bytes(job.text, 4096)) + ": " : "";
        complain(fmt::format("line {}: {}{}", job.line, file,
                             job.report.empty() ? job.error : job.report));
    }
    std::string& out = queue_.back();
    if (plan_.json) {
        out += describe(job);
    } else if (!job.failed() && plan_.output) {
        out += job.output;
    } else if (!job.failed()) {
        out += job.reply;
        if (job.reply.ends_with('\n')) return;
    }
    out += line_end_;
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
