#pragma once

#include <string>

#include "io/log.hpp"
#include "protocol/resp_writer.hpp"

// Reports and events as RESP maps.
namespace procpool::resp {

// Empty text is null.
void write_map(protocol::Writer& out, const io::Fields& fields);
void write_maps(protocol::Writer& out, const std::vector<io::Fields>& maps);

std::string encode_event(const io::Fields& fields, protocol::Version version);
std::string encode_lost_events(std::int64_t count, protocol::Version version);

}  // namespace procpool::resp
