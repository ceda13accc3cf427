#pragma once

#include <string_view>

namespace procpool::http {

// Whether an Accept header names server-sent events, and weighs them no lower than a whole reply.
bool prefers_events(std::string_view accept, std::string_view reply_type);

}  // namespace procpool::http
