#include <sysexits.h>

#include "cli/target.hpp"

namespace procpool::cli {

Command reload_command() {
    return {.name = "reload",
            .summary = "Read the settings again, and replace the workers one by one",
            .options = {socket_option, {"pool", "NAME", "Only this pool"}},
            .run = [](const Arguments& arguments) {
                Client admin(admin_socket_of(arguments));
                const auto pool = arguments.value("pool");
                pool ? admin.command({"RELOAD", *pool}) : admin.command({"RELOAD"});
                return EX_OK;
            }};
}

}  // namespace procpool::cli
