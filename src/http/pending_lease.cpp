#include "http/pending_lease.hpp"

#include "io/json.hpp"

namespace procpool::http {

PendingLease::PendingLease(std::shared_ptr<lending::RunningPool> pool, lending::Leases& leases,
                           const lending::CallOptions& options, PendingCall::Responder& responder)
    : responder_(responder), request_(std::move(pool), leases, options, true, *this) {
    request_.start();
}

void PendingLease::on_lease(const std::string& token, const worker::Worker& /*worker*/) {
    responder_.respond({.status = 201,
                        .type = "application/json",
                        .body = io::to_json({{"token", token}}) + '\n',
                        .location = "/leases/" + token});
}

void PendingLease::on_failure(const Failure& failure) {
    responder_.respond(responder_.word(failure, {}));
}

PendingCheckin::PendingCheckin(lending::Leases& leases, const lending::LeaseKey& key,
                               PendingCall::Responder& responder)
    : responder_(std::make_shared<PendingCall::Responder*>(&responder)) {
    const auto done = [weak = std::weak_ptr(responder_)](bool ended) {
        const auto held = weak.lock();
        if (!held) return;
        PendingCall::Responder& to = **held;
        to.respond(ended ? Response{.status = 204} : to.word(lending::OpenLease::no_lease(), {}));
    };
    if (!leases.checkin(key, false, done)) {
        responder.respond(responder.word(lending::OpenLease::overfull(), {}));
    }
}

}  // namespace procpool::http
