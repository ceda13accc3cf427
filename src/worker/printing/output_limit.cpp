#include "worker/printing/output_limit.hpp"

#include <fmt/format.h>

#include "base/text.hpp"

namespace procpool::worker {

std::string_view OutputLimit::admit(std::string_view lines, std::string_view call) {
    if (!timer_.pending()) timer_.set_after(period);
    std::string_view rest = lines;
    while (dropped_.lines == 0 && !rest.empty()) {
        const std::size_t size = first_line_with_end(rest).size();
        if (logged_.lines == most_lines || logged_.bytes + size > most_bytes) {
            call_ = call;
            break;
        }
        logged_ = {logged_.lines + 1, logged_.bytes + size};
        rest.remove_prefix(size);
    }
    dropped_ = {dropped_.lines + count_lines(rest), dropped_.bytes + rest.size()};
    return lines.substr(0, lines.size() - rest.size());
}

void OutputLimit::renew() {
    timer_.cancel();
    logged_ = {};
    const Amount dropped = std::exchange(dropped_, {});
    if (dropped.lines == 0) return;
    report_(fmt::format("{} lines ({} bytes) of its output were dropped; a confined worker may log "
                        "{} lines or {} for each call, or in {}",
                        dropped.lines, dropped.bytes, most_lines, format_size(most_bytes),
                        format_duration(period)),
            call_);
}

}  // namespace procpool::worker
