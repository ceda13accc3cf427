#include <fmt/format.h>

#include "cli/output.hpp"
#include "cli/target.hpp"

namespace procpool::cli {
namespace {

void warn_of_old_workers(Client& admin, const std::string& pool) {
    const Value status = admin.status(pool);
    const std::int64_t count = status["outdated"].integer;
    if (count == 0 || status["gateway"].text != "connections") return;
    complain(
        fmt::format("pool {}: {} old {} connections, which get the old code until they close; if "
                    "the clients speak HTTP, --gateway-http moves them to the new code",
                    pool, count, count == 1 ? "worker still has" : "workers still have"));
}

int reload(const Arguments& arguments) {
    Client admin(admin_socket_of(arguments));
    const auto only = arguments.value("pool");
    only ? admin.command({"RELOAD", *only}) : admin.command({"RELOAD"});
    try {
        for (const std::string& pool : admin.pools()) {
            if (only.value_or(pool) == pool) warn_of_old_workers(admin, pool);
        }
    } catch (const Error&) {
        // The reload has succeeded, whatever a stop or another reload has done since.
    }
    return EX_OK;
}

}  // namespace

Command reload_command() {
    return {.name = "reload",
            .summary = "Read the settings again, and replace the workers one by one",
            .options = {socket_option, {"pool", "NAME", "Only this pool"}},
            .run = reload};
}

}  // namespace procpool::cli
