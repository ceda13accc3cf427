#include "config/synonyms.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "base/text.hpp"

namespace procpool::config {
namespace {

struct Synonyms {
    std::string_view theirs;  // As in gunicorn, php-fpm, pm2, poolboy and their like.
    std::string_view ours;
};

constexpr auto synonyms = std::to_array<Synonyms>({
    {"workers worker num-workers processes procs instances children max-children jobs pool-size "
     "min-workers w n j",
     "size"},
    {"overflow max-workers", "max-overflow"},
    {"timeout request-timeout", "call-timeout"},
    {"call-timeout", "timeout"},
    {"wait queue-timeout", "wait-timeout"},
    {"wait-timeout", "wait"},
    {"idle-timeout linger", "overflow-linger"},
    {"graceful-timeout kill-timeout", "stop-timeout"},
    {"port bind host address addr p b", "http gateway"},
    {"threads", "concurrency"},
    {"max-requests max-calls", "max-uses"},
    {"memory max-memory-restart", "max-memory"},
    {"queue queue-size backlog", "max-waiting"},
    {"batch-size", "batch"},
    {"daemon daemonize background d", "detach"},
    {"verbose quiet debug v q", "log-level"},
    {"log", "log-file"},
    {"chdir dir directory workdir", "cwd"},
    {"environment e", "env"},
    {"python venv", "interpreter"},
    {"command cmd exec program", "shell"},
    {"resume joblog", "journal"},
    {"file conf c f", "config"},
});

}  // namespace

std::string suggest_name(std::string_view unknown, const std::vector<std::string_view>& known,
                         std::string_view prefix) {
    std::string name(unknown);
    std::ranges::replace(name, '_', '-');
    const auto among = [](const auto& words, std::string_view word) {
        return std::ranges::find(words, word) != words.end();
    };
    std::vector<std::string> meant;
    for (const auto& [theirs, ours] : synonyms) {
        if (among(known, name) || !among(split(theirs, ' '), name)) continue;
        for (const std::string_view each : split(ours, ' ')) {
            if (among(known, each)) meant.push_back(fmt::format("{}{}", prefix, each));
        }
    }
    if (const auto nearest = nearest_word(name, known); meant.empty() && !nearest.empty()) {
        meant.push_back(fmt::format("{}{}", prefix, nearest));
    }
    return meant.empty() ? "" : fmt::format("; did you mean {}?", fmt::join(meant, " or "));
}

}  // namespace procpool::config
