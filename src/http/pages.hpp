#pragma once

#include "http/backend.hpp"
#include "http/route.hpp"
#include "lending/pools.hpp"

namespace procpool::http {

// The answer to a GET of any page but the metrics, which take time.
Response render_page(const PageRoute& route, const lending::Pools& pools, const Backend& backend);

}  // namespace procpool::http
