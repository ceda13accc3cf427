#pragma once

#include "http/pending_call.hpp"

namespace procpool::http {

// One POST to /leases. Destroying it gives up the wait.
class PendingLease final : public PendingResponse, lending::LeaseRequest::Sink {
public:
    PendingLease(std::shared_ptr<lending::RunningPool> pool, lending::Leases& leases,
                 const lending::CallOptions& options, PendingCall::Responder& responder);

private:
    void on_lease(const std::string& token, const worker::Worker& worker) override;
    void on_failure(const Failure& failure) override;

    PendingCall::Responder& responder_;
    lending::LeaseRequest request_;
};

// One DELETE of /leases/TOKEN. It waits behind the lease's calls, and counts even if its client
// leaves.
class PendingCheckin final : public PendingResponse {
public:
    PendingCheckin(lending::Leases& leases, const lending::LeaseKey& key,
                   PendingCall::Responder& responder);

private:
    // The lease keeps only a weak pointer to it.
    std::shared_ptr<PendingCall::Responder*> responder_;
};

}  // namespace procpool::http
