#include "cli/try/proof.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <random>

#include "base/units.hpp"
#include "cli/private_supervisor.hpp"
#include "cli/try/reply_end.hpp"
#include "cli/wording.hpp"
#include "config/resolve.hpp"
#include "io/loop.hpp"

namespace procpool::cli {
namespace {

class TrialPool {
public:
    TrialPool(const Subject& subject, const Advice& advice, std::size_t size)
        : settings_(subject.settings(advice.flags + limits(size, advice.timing.slowest))),
          requests_(subject.requests(settings_.pools[0])) {
        connection_.explain_errors();
    }

    void send(std::size_t sample) {
        connection_.queue(
            std::array<std::string_view, 3>{"CALL", config::default_pool, requests_[sample]});
    }

    Result<std::string> receive() {
        Value reply = connection_.receive();
        if (reply.type != Value::Type::error) return std::move(reply.text);
        return Problem{"a call got " + in_lines(Error::from(reply))};
    }

private:
    // Wrong settings mostly show as a timeout, which should not take the usual minute.
    static FlagList limits(std::size_t size, Duration slowest) {
        const std::string limit =
            format_duration(std::chrono::ceil<std::chrono::seconds>(5s + 4 * slowest));
        return {{"size", std::to_string(size)}, {"max-overflow", "0"},
                {"wait-timeout", "forever"},    {"start-timeout", limit},
                {"call-timeout", limit},        {"shutdown-timeout", "0"},
                {"log-file", "/dev/null"}};
    }

    config::Settings settings_;
    Texts requests_;
    PrivateSupervisor supervisor_{settings_};
    Connection connection_ = supervisor_.take_connection();
};

std::string first_difference(std::string_view got, std::string_view expected) {
    const auto same =
        static_cast<std::size_t>(std::ranges::mismatch(got, expected).in1 - got.begin());
    const std::string_view common = got.substr(0, same);
    const std::size_t start = same - last_bytes(common.substr(common.rfind('\n') + 1), 40).size();
    const auto part = [&](std::string_view text) {
        return quote(chomp(first_line_with_end(text.substr(start))));
    };
    return part(got) + " in place of " + part(expected);
}

}  // namespace

Timing::Timing(const Runs& runs)
    : load(runs[0].load_time), first(runs[0].time), exits(runs[0].exited) {
    for (const Run& run : runs) slowest = std::max(slowest, run.time);
}

Proof prove(const Subject& subject, Advice claim) {
    constexpr std::size_t workers = 2;
    constexpr std::size_t rounds = 3;
    const protocol::Framing framing = subject.pool(claim.flags).framing;
    Texts expected;
    for (const std::string& output : claim.outputs) {
        const auto reply = as_reply(framing, output);
        if (!reply) return {.failure = quote(output) + " would not be exactly one reply"};
        expected.push_back(*reply);
    }

    std::vector<std::size_t> order(expected.size() * rounds);
    for (std::size_t i = 0; i < order.size(); ++i) order[i] = i % expected.size();
    // The same order each time, so that the same program gets the same advice.
    std::shuffle(order.begin(), order.end(), std::minstd_rand(expected.size()));

    TrialPool pool(subject, claim, workers);
    claim.replies.resize(expected.size());
    for (std::size_t sent = 0, done = 0; done < order.size(); ++done) {
        while (sent < std::min(order.size(), done + workers)) pool.send(order[sent++]);
        const std::size_t sample = order[done];
        const auto reply = pool.receive();
        if (!reply) return {.failure = reply.problem().message};
        if (!claim.varies && *reply != expected[sample]) {
            return {.failure = fmt::format("the reply to {} had {}", quote(subject.samples[sample]),
                                           first_difference(*reply, expected[sample])),
                    .only_differs = true};
        }
        claim.replies[sample] = *reply;
    }
    return {.advice = std::move(claim)};
}

Result<TimedCalls> time_calls(const Subject& subject, const Advice& advice) {
    TrialPool pool(subject, advice, 1);
    TimedCalls result;
    std::string first_reply;
    for (int call = 0; call < 4; ++call) {
        const Time sent = io::now();
        pool.send(0);
        const auto reply = pool.receive();
        if (!reply) return reply.problem();
        result.quickest = std::min(result.quickest, io::now() - sent);
        if (call == 0) first_reply = *reply;
        result.replies_differ |= *reply != first_reply;
    }
    return result;
}

}  // namespace procpool::cli
