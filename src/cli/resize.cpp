#include <sysexits.h>

#include "cli/target.hpp"

namespace procpool::cli {
namespace {

int resize(const Arguments& arguments) {
    const auto size = arguments.value("size");
    const auto max_overflow = arguments.value("max-overflow");
    if (!size && !max_overflow) throw Fatal(EX_USAGE, "give --size, --max-overflow or both");
    Client admin(admin_socket_of(arguments));
    const Target target = find_target(admin, arguments.value("pool"));
    admin.command({"RESIZE", target.pool,
                   size.value_or(std::to_string(target.status["size"].integer)),
                   max_overflow.value_or(std::to_string(target.status["max_overflow"].integer))});
    return EX_OK;
}

}  // namespace

Command resize_command() {
    return {.name = "resize",
            .summary = "Change the number of workers",
            .options = {socket_option,
                        pool_option,
                        {"size", "N", "Workers that are always running"},
                        {"max-overflow", "N", "Extra workers under load"}},
            .run = resize};
}

}  // namespace procpool::cli
