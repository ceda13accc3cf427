#pragma once

#include <string_view>

namespace procpool::fuzz {

bool http_requests(std::string_view bytes);
bool http_forms(std::string_view bytes);
bool http_events(std::string_view bytes);
bool gateway_exchanges(std::string_view bytes);

}  // namespace procpool::fuzz
