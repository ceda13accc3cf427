#pragma once

#include <string>

#include "base/failure.hpp"
#include "config/settings.hpp"
#include "lending/records.hpp"
#include "pool/actions.hpp"
#include "worker/worker.hpp"

// What the pool's decisions are called, to callers and in the log.
namespace procpool::lending {

Failure explain_refusal(pool::Refusal refusal, const std::string& pool, const pool::Rules& rules,
                        const Records& records);

// As in "worker 123 exited with status 1".
Problem describe_fault(pid_t pid, const worker::Fault& fault);
// The same, with nothing that the worker wrote.
std::string describe_discreetly(pid_t pid, const worker::Fault& fault);

// For a caller whose request the worker may have been running.
Failure explain_loss(pid_t pid, const worker::Fault& fault);

// The detail of a retirement that the worker did not bring about.
std::string explain_retirement(Reason reason, const config::PoolSettings& settings, bool in_use);

Outcome explain_reload(pool::Reloaded::Verdict verdict, const Problem& start_error);

// Adds what to allow, if the failure looks like a refusal by the sandbox.
Failure with_sandbox_hint(Failure failure, const config::PoolSettings& settings);

}  // namespace procpool::lending
