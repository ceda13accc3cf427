#include "lending/call_record.hpp"

#include "config/function.hpp"
#include "lending/checks.hpp"

namespace procpool::lending {

CallRecord::CallRecord(Account& account, std::string body, CallOptions&& options,
                       CallSink& its_sink)
    : sink(&its_sink),
      body_(std::move(body)),
      about_(std::move(options.about)),
      data_(std::move(options.data)) {
    if (about_.id.empty()) about_.id = fresh_id();
    trace = {.id = about_.id, .caller = about_.caller, .asked = io::now()};
    id = about_.id;
    request = body_;
    timeout = options.timeout;
    streams = options.checkout.use == pool::Use::stream;
    charge_to(account);
}

Outcome CallRecord::check(const config::PoolSettings& settings) const {
    if (auto fits = check_request(settings, body_); !fits) return fits;
    return settings.framing.tagged() ? Outcome{} : about_.check_plain();
}

Outcome CallRecord::prepare_for(const worker::Worker& worker) {
    const config::PoolSettings& settings = worker.settings();
    charge_ = {};
    if (!data_.empty() && data_ != (settings.function ? name(settings.data) : "none")) {
        return Problem{
            "the pool's --data has changed since this request was written; send it again"};
    }
    if (settings.call_timeout_is_final && timeout > settings.call_timeout) timeout.reset();
    request = body_;
    if (worker.takes_parameters()) {
        auto json = about_.to_json(body_, config::known_parameters(settings));
        if (!json) return json.problem();
        about_json = std::move(*json);
        if (const auto& form = about_.form) {
            request = request.substr((*form)->file_start, (*form)->file_size);
        }
    } else if (auto plain = about_.check_plain(); !plain) {
        return plain;
    }
    return check_request(settings, request);
}

void CallRecord::charge_to(Account& account) {
    charge_ = Charge(account, body_.size() + about_.held() + Payload::overhead);
}

void CallRecord::end(Records& records, worker::Answer outcome) {
    charge_ = {};
    CallSink* const told = std::exchange(sink, nullptr);
    if (outcome) {
        records.replied(trace);
        if (told != nullptr) told->on_reply(std::move(*outcome));
    } else {
        records.failed(trace, outcome.problem());
        Failure failure = outcome.problem();
        if (!about_json.empty()) failure.parts = std::exchange(reply.bytes, {});
        if (told != nullptr) told->on_failure(failure);
    }
}

}  // namespace procpool::lending
