#include "cli/output.hpp"
#include "cli/target.hpp"

namespace procpool::cli {

Command metrics_command() {
    return {.name = "metrics",
            .summary = "Print the metrics, as Prometheus text",
            .options = {socket_option},
            .run = [](const Arguments& arguments) {
                print(Client(socket_of(arguments)).command({"METRICS"}).text);
                return EX_OK;
            }};
}

}  // namespace procpool::cli
