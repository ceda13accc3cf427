#pragma once

#include <string>

#include "io/log.hpp"
#include "protocol/resp_writer.hpp"
#include "server/running_pool.hpp"

// The maps of STATUS, WORKERS and EVENTS. None of them may hold a lease's token.
namespace procpool::server {

void write_status(protocol::Writer& out, const RunningPool& pool);
void write_workers(protocol::Writer& out, const RunningPool& pool, MemoryGauge& gauge);

std::string encode_event(const io::Fields& fields, protocol::Version version);
std::string encode_lost_events(std::int64_t count, protocol::Version version);

}  // namespace procpool::server
