#include "worker/speaking/tagged_worker.hpp"

#include <fmt/format.h>

#include "base/text.hpp"
#include "base/units.hpp"
#include "config/http.hpp"

namespace procpool::worker {
namespace {

using protocol::tagged_header;

constexpr std::size_t longest_text = 4 * kibibyte;  // Of a summary, a traceback or a hint.
constexpr std::size_t longest_type = 256;

std::string first_line_of(std::string_view text) {
    return printable(first_bytes(chomp(first_line_with_end(text)), longest_text));
}

// The first line sums it up, and the rest is usually a traceback.
Failure read_error(pid_t pid, std::string_view text, bool of_batch) {
    text = chomp(text);
    const std::string summary = first_line_of(text);
    const std::string lead = fmt::format("worker {} failed: ", pid);
    Failure failure{Code::failed, lead + summary};
    failure.details = last_bytes(text.substr(first_line_with_end(text).size()), longest_text);
    if (!of_batch) return failure;
    failure.cause = Cause::batch;
    // Of "KeyError: 'name'", only the type is sure to be about no other caller's request.
    failure.discreet = lead + summary.substr(0, summary.find_first_of(":(\"'"));
    return failure;
}

Failure read_rejection(pid_t pid, std::string_view text) {
    const std::string_view word = text.substr(0, text.find(' '));
    const auto status = parse_count(word, 400, 499);
    if (!status) {
        return {Code::failed,
                fmt::format("worker {} rejected the call with the status {}, which is "
                            "not from 400 to 499",
                            pid, quote(word))};
    }
    const std::string_view message = text.substr(std::min(text.size(), word.size() + 1));
    return {.code = Code::rejected,
            .summary = printable(first_bytes(chomp(message), longest_text)),
            .status = static_cast<int>(*status)};
}

}  // namespace

TaggedWorker::TaggedWorker(Host& host, Observer& observer, Identity identity)
    : StdioWorker(host, observer, std::move(identity)),
      room_(host.loop, host.rooms, channel_.memory(), [this] { return calls_.empty(); }),
      write_soon_(host.loop,
                  [this] {
                      if (!discarded() && !channel_.outgoing().empty()) channel_.write();
                  }),
      recall_soon_(host.loop, [this] {
          withdraw_calls_ahead();
          if (!dying()) channel_.drain();
          if (!dying() && !discarded()) hand_back(1);
      }) {}

void TaggedWorker::conclude(const Exit& exit, Fault& fault) {
    StdioWorker::conclude(exit, fault);
    calls_.each(
        [this](Call& call) { call.unread = call.ahead && call.number > room_.last_begun(); });
    give_back_unread(fault);
}

// ---- Calls that were sent ahead

void TaggedWorker::recall() {
    if (!in_turn_) return;
    withdraw_calls_ahead();
    recall_soon_.schedule();
}

void TaggedWorker::withdraw_calls_ahead() {
    if (in_turn_ && !calls_.empty()) room_.withdraw_through(calls_.last().number);
}

void TaggedWorker::discard() {
    withdraw_calls_ahead();
    StdioWorker::discard();
}

// It still runs, so an answer that has not been read may mean that the next call has begun.
Duration TaggedWorker::hang_up(bool healthy) {
    if (in_turn_ && !calls_.empty()) {
        withdraw_calls_ahead();
        const bool all_read = !discarded() && unread_bytes(channel_.fd(Channel::End::output)) == 0;
        const CallNumber last_in_doubt =
            std::max(calls_.first().number, room_.last_begun()) + (all_read ? 0 : 1);
        calls_.each([&](Call& call) { call.unread = !call.sent() || call.number > last_in_doubt; });
    }
    return StdioWorker::hang_up(healthy);
}

// A runner begins no call while it has output unread. So after this, that is the first call's.
void TaggedWorker::take_earlier_answers() {
    if (in_turn_ && calls_.size() > 1 && !discarded()) channel_.drain();
}

StackQuestion TaggedWorker::stack_question() const {
    using Whom = StackQuestion::Whom;
    if (!channel_.memory() || !(greeting_.stacks || greeting_.thread_stacks)) return {pid()};
    return {pid(), greeting_.stacks ? Whom::process : Whom::each_thread,
            std::make_shared<Fd>(::fcntl(channel_.memory().get(), F_DUPFD_CLOEXEC, 0))};
}

// ---- To the worker

void TaggedWorker::begin(CallNumber first) {
    if (!is_fit_to_send()) return;
    if (!shared() && !in_turn_ && calls_.size() > 1) {
        channel_.outgoing().add(tagged_header("batch", calls_.size(), 0));
    }
    calls_.each([this](Call& call) { write_call(call); }, first);
    calls_.each(
        [this](const Call& call) {
            if (call.abandoned || (call.paused && shared())) {
                tell(call, call.abandoned ? Notice::cancel : Notice::pause);
            }
        },
        first);
    channel_.write();
}

void TaggedWorker::write_call(Call& call) {
    call.ahead = in_turn_ && &call != &calls_.first();
    if (takes_parameters()) {
        const std::string_view json =
            call.about_json.empty() ? "{}" : std::string_view(call.about_json);
        Outgoing& outgoing = channel_.outgoing();
        outgoing.add(tagged_header("about", call.number, json.size()));
        call.ahead ? outgoing.add(json) : outgoing.lend(json);
    }
    const bool alone = !call.ahead && (in_turn_ || calls_.size() == 1);
    if (greeting_.large_messages && alone && room_.put(call.request)) {
        const std::string length = std::to_string(call.request.size());
        return enqueue(call, tagged_header("call-in-memory", call.number, length.size()), {},
                       length);
    }
    enqueue(call, tagged_header(call.ahead ? "ahead" : "call", call.number, call.request.size()),
            call.request, {});
}

void TaggedWorker::tell(const Call& call, Notice notice) {
    const char* kind = std::array{"cancel", "pause", "resume"}.at(static_cast<std::size_t>(notice));
    const std::string_view body = notice == Notice::cancel && call.streams ? "stream" : "";
    channel_.outgoing().add(tagged_header(kind, call.number, body.size()).append(body));
    write_soon_.schedule();
}

// ---- From the worker

void TaggedWorker::on_output(std::string_view bytes) {
    while (!bytes.empty() && !discarded()) {
        const Step step = greeted_ ? reader_.feed(bytes, settings().framing.max_reply, longest_text)
                                   : reader_.feed(bytes, 0);
        if (step == Step::more) return;
        greeted_ ? take_message(step) : take_greeting(step, bytes);
    }
}

void TaggedWorker::take_greeting(Step step, std::string_view rest) {
    const std::string said = reader_.take();
    greeting_ = reader_.greeting();
    greeted_ = true;
    if (said == "ready\n") {
        return fail(Reason::start_failed,
                    "greeted with a bare \"ready\", as in the first tagged framing",
                    "make it say \"ready 2\", and read and write the call's number after the kind "
                    "of each message, as in \"call 7 5\" and \"reply 7 5\"");
    }
    if (step != Step::ready) {
        return fail(Reason::bad_reply,
                    fmt::format("wrote {} to descriptor 4, where only \"ready 2\" was due",
                                quote(said + std::string(rest))));
    }
    if (shared() && !greeting_.concurrent) {
        return fail(Reason::start_failed,
                    "takes one call at a time; for --concurrency, it must greet with \"ready 2 "
                    "concurrent\"");
    }
    // A confined worker could lie about what it has begun, and so have a request run twice.
    in_turn_ =
        greeting_.in_turn && !shared() && !settings().sandbox && !settings().reset && room_.open();
    advance_soon();
}

void TaggedWorker::take_message(Step step) {
    std::string bytes = reader_.take();
    if (step == Step::hint) return observer_.on_hint(first_line_of(bytes));
    if (step == Step::too_large) {
        return fail(Reason::bad_reply,
                    fmt::format("announced a reply of more than --max-reply {}: {}",
                                format_size(settings().framing.max_reply), quote(bytes)));
    }
    if (step == Step::malformed || step == Step::ready) {
        return fail(Reason::bad_reply,
                    fmt::format("wrote {} to descriptor 4, where part, reply or error was due",
                                quote(step == Step::ready ? "ready 2\n" : bytes)));
    }
    Call* call = calls_.find(reader_.number());
    if (step == Step::skipped && in_turn_) {
        // It skips all others too, until it gets a call that is not sent ahead.
        if (call != nullptr && call == &calls_.first() && call->ahead && !dying()) hand_back(0);
        return;
    }
    if (call == nullptr || !call->sent() || step == Step::skipped) {
        return fail_unbidden(fmt::format("answered call {}, which it was not running, with {}",
                                         reader_.number(), quote(bytes)));
    }

    if (step == Step::type) {
        call->reply.type = std::move(bytes);
    } else if (step == Step::printed) {
        diagnostics_.drain();
    } else if (step == Step::reply_in_memory) {
        take_reply_from_memory(*call, bytes);
    } else if (step == Step::part) {
        take_part(*call, std::move(bytes));
    } else {
        if (greeting_.large_messages) room_.expect(bytes.size());
        take_answer(*call, step, std::move(bytes));
    }
}

void TaggedWorker::take_answer(Call& call, Step step, std::string bytes) {
    if (step == Step::reply && !call.streams) take_part(call, std::exchange(bytes, {}));
    if (!discarded()) end_call(call, judge(call, step, std::move(bytes)));
}

void TaggedWorker::take_reply_from_memory(Call& call, std::string_view length) {
    const std::size_t most = settings().framing.max_reply;
    const auto size = parse_count(length, 1, most);
    auto bytes = size ? room_.take(*size) : std::nullopt;
    if (!bytes) {
        return fail(Reason::bad_reply,
                    fmt::format("announced a reply of more than --max-reply {}, or than its shared "
                                "memory holds: {} bytes",
                                format_size(most), quote(length)));
    }
    take_answer(call, Step::reply, std::move(*bytes));
}

void TaggedWorker::take_part(Call& call, std::string bytes) {
    if (call.abandoned || bytes.empty()) return;
    const std::size_t most = settings().framing.max_reply;
    if (call.streams) {
        if (!call.paused || (call.overrun += bytes.size()) <= 2 * most + mebibyte) {
            return pass_part(call, std::move(bytes));
        }
        return call.listener->on_given_up(
            {Code::bad_reply, fmt::format("worker {} went on with a stream that it had "
                                          "been told to pause",
                                          pid())});
    }
    std::string& reply = call.reply.bytes;
    if (reply.size() + bytes.size() <= most) {
        reply.empty() ? reply = std::move(bytes) : reply += bytes;
        return;
    }
    fail(Reason::bad_reply,
         fmt::format("replied with more than --max-reply {}: {}", format_size(most), quote(reply)));
}

Answer TaggedWorker::judge(Call& call, Step step, std::string bytes) {
    if (step == Step::reject) return read_rejection(pid(), bytes);
    if (step != Step::reply) return read_error(pid(), bytes, step == Step::batch_error);
    Reply reply = std::move(call.reply);
    if (call.streams) reply.bytes = std::move(bytes);
    if (reply.type.empty()) return reply;
    const std::string type = std::exchange(reply.type, {});
    if (type.size() <= longest_type && config::set_reply_type(reply.type, type)) return reply;
    return Failure{Code::failed,
                   fmt::format("worker {} gave the reply type {}, which is not a media "
                               "type such as image/png, of at most {} bytes",
                               pid(), quote(type), longest_type)};
}

void TaggedWorker::end_call(Call& call, Answer answer) {
    if (channel_.outgoing().written() < call.end) {
        return fail(Reason::bad_reply, "replied before it had the whole request");
    }
    if (call.purpose == Purpose::probe && !answer) {
        return fail(Reason::probe_failed,
                    "answered --probe with the error " + quote(answer.problem().summary));
    }
    if (auto complaint = answer ? probe_complaint(call, answer->bytes) : std::nullopt) {
        return fail(Reason::probe_failed, std::move(*complaint));
    }
    if (!warming_up()) return pass_answer(call, std::move(answer));
    forget_calls();
    become_ready();
}

}  // namespace procpool::worker
