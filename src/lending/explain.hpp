#pragma once

#include <string>

#include "config/settings.hpp"
#include "lending/records.hpp"
#include "pool/actions.hpp"
#include "procpool/error.hpp"
#include "worker/worker.hpp"

// What the pool's decisions are called, to callers and in the log.
namespace procpool::lending {

Error explain_refusal(pool::Refusal refusal, const std::string& pool, const pool::Rules& rules,
                      const Records& records);

// As in "worker 123 exited with status 1".
std::string describe_fault(pid_t pid, const worker::Fault& fault);

// For a caller whose request the worker may have been running.
Error explain_loss(pid_t pid, const worker::Fault& fault);

// The detail of a retirement that the worker did not bring about.
std::string explain_retirement(Reason reason, const config::PoolSettings& settings, bool in_use);

Outcome explain_reload(pool::Reloaded::Verdict verdict, const std::string& start_error);

}  // namespace procpool::lending
