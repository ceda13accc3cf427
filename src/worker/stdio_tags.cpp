// What only a worker with `tagged` framing does: it says when it is ready, and reports errors.

#include <fmt/format.h>

#include "base/text.hpp"
#include "worker/stdio_worker.hpp"

namespace procpool::worker {

void StdioWorker::take_greeting(std::string_view bytes) {
    using Step = protocol::TaggedReader::Step;
    const Step step = greeting_->feed(bytes, 0);
    if (step == Step::more) return;
    const std::string said = greeting_->take();
    greeting_.reset();
    if (step == Step::ready && bytes.empty()) return advance_soon();
    progress_ = Progress::discarded;
    report({.reason = Reason::bad_reply,
            .detail = fmt::format("wrote {} to descriptor 4, where only \"ready\" was due",
                                  quote(said + std::string(bytes))),
            .never_served = true});
}

std::optional<std::string> StdioWorker::probe_error() const {
    const auto& failure = exchange_.last_reply().failure;
    if (!settings().framing.tagged() || purpose_ != Purpose::probe || !failure) return std::nullopt;
    return "answered --probe with the error " + quote(*failure);
}

// The first line sums it up, and the rest is usually a traceback, which the log gets too.
Failure StdioWorker::explain_error(std::string_view text) {
    constexpr std::size_t longest = 4 * kibibyte;
    text = chomp(text);
    const std::string_view summary = text.substr(0, text.find('\n'));
    const std::string_view rest = text.substr(std::min(text.size(), summary.size() + 1));
    Failure problem{Code::failed, fmt::format("worker {} failed: {}", pid(),
                                              printable(first_bytes(chomp(summary), longest)))};
    if (settings().vectorized && settings().rules.traits.batch > 1) {
        problem.discreet =
            fmt::format("worker {} failed: {}", pid(),
                        printable(summary.substr(0, summary.find_first_of(":(\"'"))));
    }
    if (rest.empty()) return problem;
    const std::string_view details = last_bytes(rest, longest);
    host_.log.output(settings().name, pid(), std::string(details) + '\n', io::Level::info);
    problem.details = details;
    return problem;
}

}  // namespace procpool::worker
