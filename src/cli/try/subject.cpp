#include "cli/try/subject.hpp"

#include "cli/settings_flags.hpp"
#include "config/resolve.hpp"

namespace procpool::cli {

config::Settings Subject::settings(const FlagList& flags) const {
    config::Flags source;
    read_settings({.flags = given + flags, .operands = {}, .tail = command}, source);
    return require(config::resolve(source.source(), ""), EX_CONFIG);
}

Texts Subject::requests(const config::PoolSettings& pool) const {
    Texts requests = samples;
    for (std::string& request : requests) {
        if (from_files && pool.textual() && request.ends_with('\n')) request.pop_back();
    }
    return requests;
}

}  // namespace procpool::cli
