#pragma once

#include <string>

#include "cli/try/proof.hpp"

// What `try` prints.
namespace procpool::cli {

// The rest of a message that begins "it prints nothing for ...".
constexpr std::string_view how_to_mark = R"(, so a pool could not tell when it has finished.
It needs a printed marker. Follow each request with the program's own command
for printing a line, in place of PRINT, and try again with these flags:

    --suffix '\nPRINT END%{nonce}\n' --until 'END%{nonce}\n'

If it has no such command, --framing eof gives each request a process of its own)";

// As they would be typed, or "no flags".
std::string flags_as_text(const FlagList& flags);

// In lines of at most 79 columns, where there are spaces to break at.
std::string as_finding(std::string_view text);

// The replies, and the settings as a command and as TOML.
std::string advice_as_text(const Subject& subject, const Advice& advice);

std::string outcome_as_json(const Subject& subject, const Texts& findings,
                            const Result<Advice>& advice);

}  // namespace procpool::cli
