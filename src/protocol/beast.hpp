#pragma once

// Boost.Beast's HTTP parser. It is slow to compile, so no other header includes this one.

// Boost 1.74 wrongly asserts that a last chunk never arrives a byte at a time.
#define BOOST_DISABLE_ASSERTS
#include <boost/beast/http/basic_parser.hpp>
#include <boost/version.hpp>
