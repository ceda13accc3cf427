#include "cli/try/proof.hpp"

#include <algorithm>
#include <array>
#include <random>

#include "base/units.hpp"
#include "cli/private_supervisor.hpp"
#include "config/resolve.hpp"
#include "io/loop.hpp"

namespace procpool::cli {
namespace {

class ProvingPool {
public:
    ProvingPool(const Subject& subject, const FlagList& flags, std::size_t size, Duration longest)
        : settings_(subject.settings(flags + limits(size, longest))),
          requests_(subject.requests(settings_.pools[0])) {
        connection_.explain_errors();
    }

    void send(std::size_t sample) {
        connection_.queue(
            std::array<std::string_view, 3>{"CALL", config::default_pool, requests_[sample]});
    }

    Result<std::string> receive() {
        Value reply = connection_.receive();
        if (reply.type == Value::Type::error) return Problem{in_lines(Error::from(reply))};
        return std::move(reply.text);
    }

private:
    // Wrong settings mostly show as a timeout, which should not take the usual minute.
    static FlagList limits(std::size_t size, Duration longest) {
        const std::string limit =
            format_duration(std::chrono::ceil<std::chrono::seconds>(5s + 4 * longest));
        return {{"size", std::to_string(size)}, {"max-overflow", "0"},
                {"wait-timeout", "forever"},    {"start-timeout", limit},
                {"call-timeout", limit},        {"shutdown-timeout", "0"},
                {"log-file", "/dev/null"}};
    }

    config::Settings settings_;
    std::vector<std::string> requests_;
    PrivateSupervisor supervisor_{settings_};
    Connection connection_ = supervisor_.take_connection();
};

}  // namespace

Result<std::vector<std::vector<std::string>>> call_shuffled(const Subject& subject,
                                                            const FlagList& flags,
                                                            Duration longest) {
    const std::size_t samples = subject.samples.size();
    std::vector<std::size_t> order(samples * proof_rounds);
    for (std::size_t i = 0; i < order.size(); ++i) order[i] = i % samples;
    // The same order each time, so that the same program gets the same advice.
    std::shuffle(order.begin(), order.end(), std::minstd_rand(samples));

    ProvingPool pool(subject, flags, proof_workers, longest);
    std::vector<std::vector<std::string>> replies(samples);
    for (std::size_t sent = 0, done = 0; done < order.size(); ++done) {
        while (sent < std::min(order.size(), done + proof_workers)) pool.send(order[sent++]);
        auto reply = pool.receive();
        if (!reply) return reply.problem();
        replies[order[done]].push_back(std::move(*reply));
    }
    return replies;
}

Result<NewWorkers> call_new_workers(const Subject& subject, const FlagList& flags,
                                    Duration longest) {
    // With no worker made ahead, each call waits for a whole start.
    ProvingPool pool(subject, flags + FlagList{{"max-uses", "1"}, {"exit-timeout", "0"}}, 1,
                     longest);
    NewWorkers result{.quickest = forever};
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
