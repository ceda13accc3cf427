#pragma once

// What the supervisor and the launcher agree on.
namespace procpool::worker::launcher {

constexpr int listener_fd = 3;
constexpr int requests_fd = 3;  // Under `tagged` framing, which a server never has.
constexpr int answers_fd = 4;
constexpr int memory_fd = 5;
constexpr int report_fd = 6;  // Closed by exec, or told why there was none.
constexpr int shim_fd = 7;
constexpr int template_control_fd = 8;
constexpr int first_kill_pipe_fd = 9;  // The rest are the ends of the two kill pipes.
constexpr int fd_count = 13;

// Each of the launcher's arguments is one of these letters and a value. They are done in order.
enum Step : char {
    pass_template_control = 'P',
    pass_shim = 'S',
    soft_file_limit = 'n',
    resource_limit = 'r',  // RESOURCE=VALUE
    first_to_be_killed = 'O',
    extra_group = 'G',
    group = 'g',  // With the extra groups so far.
    user = 'u',
    directory = 'C',
    pass_listener = 'L',
    pass_tagged_streams = 'T',
    begin_ruleset = 'D',  // RIGHTS=SCOPES, as in sandbox::kernel::Handled.
    allow_path = 'A',     // RIGHTS=PATH
    confine = 'F',        // The instructions of a filter, each as 16 hexadecimal digits.
    run = '-',            // The arguments that follow.
};

}  // namespace procpool::worker::launcher
