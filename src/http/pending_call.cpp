#include "http/pending_call.hpp"

#include "base/text.hpp"
#include "base/units.hpp"
#include "config/http.hpp"
#include "config/resolve.hpp"
#include "http/accept.hpp"
#include "http/problems.hpp"
#include "io/json.hpp"
#include "protocol/error_groups.hpp"

namespace procpool::http {
namespace {

EventMaker::Parts parts_of(const config::PoolSettings& settings) {
    if (settings.one_shot()) return EventMaker::Parts::pieces;
    const bool json = settings.function && settings.data == config::Data::json;
    return json ? EventMaker::Parts::lines : EventMaker::Parts::whole;
}

}  // namespace

Result<std::shared_ptr<lending::RunningPool>, Failure> choose_pool(const lending::Pools& pools,
                                                                   std::string_view name) {
    const std::string_view wanted = name.empty() ? config::default_pool : name;
    auto pool =
        name.empty() && pools.list().size() == 1 ? pools.list().front() : pools.find(wanted);
    if (!pool) return pools.no_pool(wanted);
    if (!pool->settings().worker_socket) return pool;
    return Failure{Code::bad_request,
                   "the workers of pool " + pool->name() + " are servers; use its gateway"};
}

PendingCall::PendingCall(std::shared_ptr<lending::RunningPool> pool, lending::CallOptions options,
                         std::string_view form_type, Responder& responder)
    : pool_(std::move(pool)), options_(std::move(options)), responder_(responder) {
    if (!form_type.empty()) form_ = std::make_unique<FormReader>(form_type);
}

PendingCall::PendingCall(lending::Leases& leases, LeaseRoute route,
                         std::shared_ptr<const lending::LeaseTerms> terms,
                         std::string_view form_type, Responder& responder)
    : PendingCall(nullptr, std::move(route.options), form_type, responder) {
    leases_ = &leases;
    lease_ = std::move(route.key);
    terms_ = std::move(terms);
}

Outcome PendingCall::admit(const Head& head, const lending::Context& context) {
    sends_events_ = prefers_events(head.accept, config::reply_type(settings()));
    if (options_.timeout > settings().call_timeout) {
        return Problem{"timeout can only shorten the pool's --call-timeout of " +
                       format_duration(settings().call_timeout) +
                       "; ask for no more than that, or raise --call-timeout"};
    }
    if (Outcome kept = keep_if_asked(head, context); !kept) return kept;
    // HTTP/1.0 could not show that a body was cut off.
    if (head.prefers_stream && !sends_events_ && !follower_ && !head.http_1_0) {
        chunks_ = std::make_unique<Chunks>(context.loop, [this] { send_first_chunk(); });
    }
    if (sends_events_ || chunks_) options_.checkout.use = pool::Use::stream;
    return {};
}

Outcome PendingCall::keep_if_asked(const Head& head, const lending::Context& context) {
    if (terms_) {
        if (head.keys.empty() || settings().keep_results == Duration::zero()) return {};
        return Problem{"a call on a lease is not kept, so it cannot have an Idempotency-Key"};
    }
    // Its sender counts on the key, and would run the call twice by sending it again.
    if (!head.keys.empty() && !settings().keep_results) {
        return Problem{"pool " + pool_->name() +
                       " keeps no calls, so it cannot honour Idempotency-Key; give it "
                       "--keep-results 1h, or to ignore the header, --keep-results 0"};
    }
    const bool detaches = head.prefers_async && !sends_events_;  // A preference may be ignored.
    if (!settings().keeps_calls() || (head.keys.empty() && !detaches)) return {};
    if (head.keys.size() > 1) return Problem{"Idempotency-Key is given twice"};
    if (!head.keys.empty()) {
        // The header's draft puts it in quotes, and most clients do not.
        const std::string& key = head.keys[0];
        const bool quoted = key.size() > 1 && key.starts_with('"') && key.ends_with('"');
        options_.once = quoted ? key.substr(1, key.size() - 2) : key;
    }
    keeper_ = &context.keeper;
    lending::CallSink& self = *this;
    submitted_ = detaches;
    follower_.emplace(context.loop, self);
    return {};
}

std::size_t PendingCall::held() const {
    return call_ || send_ ? 0 : options_.about.held() + (form_ ? form_->held() : 0);
}

void PendingCall::preview(std::string_view body) {
    if (form_) form_->read(body);
}

std::size_t PendingCall::largest_body() const {
    return settings().framing.max_request + (settings().textual() ? 1 : 0);
}

void PendingCall::start(lending::Account& account, std::string body) {
    if (const auto reader = std::exchange(form_, nullptr)) {
        auto& form = options_.about.form.emplace(reader->finish(body));
        const bool has_file = form && form->file_size > 0;
        if (has_file && settings().textual() &&
            body[form->file_start + form->file_size - 1] == '\n') {
            --form->file_size;
        }
    }
    if (settings().textual() && body.ends_with('\n')) body.pop_back();
    if (body.size() > settings().framing.max_request) {
        return responder_.respond(too_large(settings()));
    }
    if (follower_) {
        return keeper_->keep(pool_, std::move(body), std::exchange(options_, {}), submitted_,
                             *follower_);
    }
    lending::CallSink& self = *this;
    if (terms_) {
        return leases_->send(lease_,
                             send_.emplace(account, std::move(body), std::move(options_), self));
    }
    call_.emplace(pool_, account, std::move(body), std::move(options_), self).start();
}

void PendingCall::give_token(const std::string& token) {
    responder_.respond({.status = 202,
                        .type = "application/json",
                        .body = io::to_json({{"token", token}}) + '\n',
                        .headers = "Preference-Applied: respond-async\r\n",
                        .location = "/calls/" + token});
}

void PendingCall::withdraw(const Failure& failure) {
    if (call_) call_->withdraw(failure);
    if (send_) send_->withdraw(failure);
}

void PendingCall::pause(bool paused) {
    if (!events_ && !chunks_) return;
    if (call_) call_->pause(paused);
    if (send_) send_->pause(paused);
}

bool PendingCall::begin_events() {
    if ((call_ && call_->running()) || (send_ && send_->running())) events();
    return events_.has_value();
}

void PendingCall::on_part(std::string&& part) {
    chunks_ ? take_chunk(std::move(part)) : send_part(events().part(std::move(part)));
}

void PendingCall::take_chunk(std::string part) {
    if (stream_ended_) return;
    if (chunks_->begun) return responder_.send_chunk(part, {});
    if (chunks_->first) {
        chunks_->first->bytes += part;
        return;
    }
    chunks_->first = {std::move(part),
                      std::string(call_ ? call_->reply_type() : send_->reply_type())};
    chunks_->send_first.schedule();
}

void PendingCall::send_first_chunk() {
    const auto first = std::exchange(chunks_->first, std::nullopt);
    if (!first) return;
    std::string type;
    if (const Outcome fit = config::set_reply_type(type, first->type); !fit) {
        return on_failure({Code::failed, fit.problem().within("the worker's reply type").message});
    }
    chunks_->begun = true;
    responder_.send_chunk(first->bytes, type.empty() ? config::reply_type(settings()) : type);
}

// A client would put U+FFFD in the place of bytes that are not UTF-8, and never know.
void PendingCall::send_part(std::optional<Event> event) {
    if (!event || stream_ended_) return;
    if (is_utf8(event->data)) return responder_.send_event(std::move(*event), false);
    on_failure({Code::bad_reply,
                "the reply is not UTF-8, so events cannot carry it; call without "
                "Accept: text/event-stream"});
}

void PendingCall::on_reply(worker::Reply reply) {
    if (submitted_) return give_token(reply.bytes);
    if (sends_events_) {
        send_part(events().rest());
        return end_stream({.name = "done"});
    }
    if (chunks_) {
        if (std::exchange(stream_ended_, true)) return;
        if (chunks_->begun) return responder_.end_chunks(true);
        if (auto first = std::exchange(chunks_->first, std::nullopt))
            reply.bytes = std::move(first->bytes);
    }
    if (reply.type.empty()) reply.type = config::reply_type(settings());
    responder_.respond({.type = std::move(reply.type), .body = std::move(reply.bytes)});
}

void PendingCall::on_failure(const Failure& failure) {
    if (chunks_) {
        if (std::exchange(stream_ended_, true)) return;
        if (chunks_->begun) return responder_.end_chunks(false);
        chunks_->first.reset();
    }
    Response response = responder_.word(failure, follower_ ? follower_->call_id() : "");
    // A stream that no worker saw gets a status, so that a proxy can send it elsewhere.
    // So does one that is rejected before its first event.
    if (!sends_events_ || (!events_ && !protocol::is_among(protocol::failures, failure.code))) {
        return responder_.respond(std::move(response));
    }
    // Half a character is dropped, since the stream has an error of its own.
    if (auto rest = events().rest(); rest && is_utf8(rest->data)) send_part(std::move(rest));
    end_stream({.name = "error", .data = std::string(chomp(response.body))});
}

void PendingCall::end_stream(Event last) {
    if (!std::exchange(stream_ended_, true)) responder_.send_event(std::move(last), true);
}

EventMaker& PendingCall::events() {
    return events_ ? *events_ : events_.emplace(parts_of(settings()));
}

PendingResult::PendingResult(const lending::Context& context, const KeptRoute& route,
                             PendingCall::Responder& responder)
    : responder_(responder), cancels_(route.cancels), follower_(context.loop, *this) {
    cancels_ ? context.keeper.cancel(route.token, follower_)
             : context.keeper.follow(route.token, route.patience, follower_);
}

void PendingResult::on_reply(worker::Reply reply) {
    if (cancels_) return responder_.respond({.status = 204});
    responder_.respond({.type = std::move(reply.type), .body = std::move(reply.bytes)});
}

void PendingResult::on_failure(const Failure& failure) {
    responder_.respond(responder_.word(failure, follower_.call_id()));
}

}  // namespace procpool::http
