#include "cli/map/lane.hpp"

#include <array>
#include <utility>

#include "base/text.hpp"
#include "procpool/error.hpp"

namespace procpool::cli {
namespace {

// A parameter must be UTF-8, but a file's name need not be.
std::string name_of_file(std::string_view path) {
    const std::string_view name = path.substr(path.rfind('/') + 1);
    return is_utf8(name) ? std::string(name) : printable(name);
}

}  // namespace

Lane::Lane(Connection connection) : connection_(std::move(connection)) {
    connection_.queue(std::to_array<std::string_view>({"PING"}));
    connection_.queue(std::to_array<std::string_view>({"EXPLAIN"}));
    connection_.queue(std::to_array<std::string_view>({"UNORDERED"}));
}

bool Lane::has_room(std::size_t depth) const {
    return stage_ == Stage::open && sent_.size() < (unordered_ ? depth : 1);
}

void Lane::send(JobPointer job, const Route& route) {
    words_.assign({"CALL", route.pool, job->request(), "WAIT", "FOREVER"});
    if (unordered_ && !route.priority.empty())
        words_.insert(words_.end(), {"PRIORITY", route.priority});
    // A batch job should rather wait a moment than take a stray line for a reply.
    if (explains_) words_.emplace_back("HOLD");
    for (const auto& [name, value] : route.params)
        words_.insert(words_.end(), {"PARAM", name, value});
    const std::string file = explains_ && job->content ? name_of_file(job->text) : "";
    if (!file.empty()) words_.insert(words_.end(), {"OFFER", "name", file});
    connection_.queue(words_);
    sent_.emplace(++commands_, std::move(job));
}

void Lane::withdraw() {
    if (!unordered_ || sent_.empty()) return;
    connection_.queue(std::to_array<std::string_view>({"WITHDRAW"}));
    ++commands_;
}

pollfd Lane::flush() {
    const short events = connection_.flush() ? POLLIN : POLLIN | POLLOUT;
    return {connection_.descriptor(), events, 0};
}

std::optional<Lane::Answer> Lane::receive() {
    while (auto reply = connection_.try_receive()) {
        if (!greeted()) {
            take_greeting(*reply);
            continue;
        }
        const bool numbered = unordered_ && reply->items.size() == 2;
        // All that comes unasked is a farewell, which says that no command on its way will run.
        if (unordered_ ? !numbered : sent_.empty()) throw Error::parse(reply->text);
        auto sent = sent_.extract(numbered ? reply->items[0].integer : commands_);
        if (!sent) continue;  // The reply to WITHDRAW.
        Answer answer{std::move(sent.mapped()), std::move(numbered ? reply->items[1] : *reply)};
        if (answer.reply.type == Value::Type::error &&
            Error::parse(answer.reply.text).code() == Code::stopping) {
            stage_ = Stage::closing;
        }
        return answer;
    }
    return std::nullopt;
}

void Lane::take_greeting(const Value& reply) {
    const bool refused = reply.type == Value::Type::error;
    if (refused && (stage_ == Stage::awaits_pong || !reply.text.starts_with("ERR "))) {
        throw Error::parse(reply.text);
    }
    if (stage_ == Stage::awaits_mode) unordered_ = !refused;
    if (stage_ == Stage::awaits_explain) explains_ = !refused;
    stage_ = static_cast<Stage>(static_cast<int>(stage_) + 1);
}

std::vector<JobPointer> Lane::take_unanswered() {
    std::vector<JobPointer> jobs;
    for (auto& entry : std::exchange(sent_, {})) jobs.push_back(std::move(entry.second));
    return jobs;
}

}  // namespace procpool::cli
