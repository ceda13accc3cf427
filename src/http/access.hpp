#pragma once

#include <optional>

#include "config/settings.hpp"
#include "http/head.hpp"
#include "http/response.hpp"

// Who may ask. Each check gives the refusal, if there is one.
namespace procpool::http {

std::optional<Response> check_origin(const Head& head, const config::HttpSettings& settings);
// Null if the door needs none.
Result<const config::Token*, Response> check_token(const Head& head,
                                                   const config::HttpSettings& settings);
// For a page that tells of the pools, and needs no token at that listener.
std::optional<Response> check_host(const Head& head, const Address& listener,
                                   const config::HttpSettings& settings);

// For the OPTIONS with which a browser asks what a page may send.
Response preflight();

}  // namespace procpool::http
