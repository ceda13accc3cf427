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
    connection_.explain_errors();
    connection_.queue(std::to_array<std::string_view>({"UNORDERED"}));
}

bool Lane::has_room(std::size_t depth) const {
    return stage_ == Stage::open && sent_.size() < depth;
}

void Lane::send(JobPointer job, const Route& route) {
    words_.assign({"CALL", route.pool, job->request(), "WAIT", "FOREVER"});
    if (!route.priority.empty()) words_.insert(words_.end(), {"PRIORITY", route.priority});
    for (const auto& [name, value] : route.params)
        words_.insert(words_.end(), {"PARAM", name, value});
    const std::string file = job->content ? name_of_file(job->text) : "";
    if (!file.empty()) words_.insert(words_.end(), {"OFFER", "name", file});
    connection_.queue(words_);
    sent_.emplace(++commands_, std::move(job));
}

void Lane::withdraw() {
    if (sent_.empty()) return;
    connection_.queue(std::to_array<std::string_view>({"WITHDRAW"}));
    ++commands_;
}

pollfd Lane::flush() {
    const short events = connection_.flush() ? POLLIN : POLLIN | POLLOUT;
    return {connection_.descriptor(), events, 0};
}

std::optional<Lane::Answer> Lane::receive() {
    while (auto reply = connection_.try_receive()) {
        // An error without a command's number means that the supervisor is closing the connection,
        // and will run none of the commands that are still on their way.
        if (reply->type == Value::Type::error) throw Error::parse(reply->text);
        if (!greeted()) {
            stage_ = Stage::open;
            continue;
        }
        auto sent = sent_.extract(reply->items.at(0).integer);
        if (!sent) continue;  // The reply to WITHDRAW.
        Answer answer{std::move(sent.mapped()), std::move(reply->items.at(1))};
        if (answer.reply.type == Value::Type::error &&
            Error::parse(answer.reply.text).code() == Code::stopping) {
            stage_ = Stage::closing;
        }
        return answer;
    }
    return std::nullopt;
}

std::vector<JobPointer> Lane::take_unanswered() {
    std::vector<JobPointer> jobs;
    for (auto& entry : std::exchange(sent_, {})) jobs.push_back(std::move(entry.second));
    return jobs;
}

}  // namespace procpool::cli
