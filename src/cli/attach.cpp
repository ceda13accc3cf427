#include "cli/input_lines.hpp"
#include "cli/output.hpp"
#include "cli/target.hpp"

namespace procpool::cli {
namespace {

int attach(const Arguments& arguments) {
    const Options options = options_of(arguments);
    Client client(socket_of(arguments));
    const Target target = find_target(client, arguments.value("pool"));
    target.require_stdio();
    Lease lease = client.checkout(target.pool, options);
    int status = EX_OK;
    for (InputLines input('\n', false); !input.exhausted();) {
        input.read();
        while (const auto line = input.next()) {
            try {
                print(as_line(lease.send(require(*line, EX_USAGE), options)));
            } catch (const Error& error) {
                // After any other error the worker is gone, and its state with it.
                const Code code = error.code();
                if (code != Code::failed && code != Code::rejected && code != Code::bad_request)
                    throw;
                complain(in_lines(error));
                status = exit_status(code);
            }
        }
    }
    return status;
}

}  // namespace

Command attach_command() {
    return {.name = "attach",
            .summary = "Hold one worker, and send it each line of stdin",
            .options = {socket_option, pool_option, wait_option, no_wait_option, timeout_option,
                        key_option, priority_option, id_option, param_option},
            .run = attach};
}

}  // namespace procpool::cli
