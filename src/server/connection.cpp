#include "server/connection.hpp"

#include <algorithm>

#include "base/invariant.hpp"
#include "io/transfer.hpp"
#include "server/clients.hpp"
#include "server/reports.hpp"
#include "server/running_pool.hpp"

namespace procpool::server {
namespace {

using Step = protocol::CommandReader::Step;

constexpr Duration stall_time = 2s;
constexpr std::size_t batch_size = 16 * kibibyte;

Error over_budget() {
    return {Code::full, "the supervisor is holding all that --max-buffered allows; try again"};
}

}  // namespace

Connection::Connection(Clients& clients, ConnectionId id, Fd socket, bool admin)
    : clients_(clients),
      id_(id),
      mode_{.admin = admin},
      hang_up_(clients.edges(), [this](io::Edge) { on_hang_up(); }),
      socket_(clients.loop(), [this](io::Readiness readiness) { on_ready(readiness); }),
      settle_(clients.loop(), [this] { settle(true); }),
      flush_(clients.loop(), [this] { settle(false); }),
      stall_(clients.loop(),
             [this] {
                 stalled_ = true;
                 settle_.schedule();
             }),
      last_progress_(clients.loop().turn_began()) {
    socket_.open(std::move(socket));
    socket_.want({.read = true});
}

// ---- Input

void Connection::on_ready(io::Readiness readiness) {
    if (readiness.read) read();
    account();
    clients_.enforce_budget();
    settle_.schedule();
}

// False if there was nothing to read.
bool Connection::read() {
    const io::Chunk chunk(socket_.fd());
    end_was_read_ = chunk.ended;
    last_progress_ = clients_.loop().turn_began();
    std::string_view input = chunk.bytes();
    if (unparsed_.empty()) parse(input);
    if (input_ == Input::open) unparsed_.append(input);
    return chunk.count > 0;
}

void Connection::parse(std::string_view& input) {
    const std::size_t max_request = clients_.max_request();
    while (!input.empty() && takes_commands()) {
        const Step step = reader_.read(input, max_request);
        if (step == Step::command) {
            protocol::Words& words = reader_.words();
            clients_.run(*this, next_command(words.size() > 2 ? words[2].size() : 0), words);
            words.clear();
        } else if (step == Step::refused) {
            next_command(0).fail({Code::bad_request, reader_.complaint()});
        } else if (step == Step::broken) {
            next_command(0).fail({Code::other, "Protocol error: " + reader_.complaint()});
            close_after_replies();
        }
    }
}

void Connection::parse_saved() {
    if (unparsed_.empty()) return;
    std::string_view input = unparsed_.view();
    parse(input);
    unparsed_.consume(unparsed_.size() - (input_ == Input::open ? input.size() : 0));
}

ReplyTo Connection::next_command(std::size_t request_bytes) {
    pending_.push_back({.request_bytes = request_bytes});
    request_bytes_ += request_bytes;
    return {&clients_, id_, first_pending_ + pending_.size() - 1, mode_.version};
}

bool Connection::takes_commands() const {
    if (input_ != Input::open) return false;
    if (hung_up_) return true;
    // A client that writes everything before it reads would wait for us forever, and we for it.
    // So once it has stalled, its commands are read on, and refused.
    return pending_.size() < pipeline_depth &&
           (stalled_ || request_bytes_ + reply_bytes_ + output_.size() <= clients_.share());
}

void Connection::on_hang_up() {
    if (!socket_) return;
    // A CHECKIN that it sent before it left must still count.
    hung_up_ = true;
    parse_saved();
    while (input_ == Input::open && read()) {
    }
    close();
}

// ---- Places in queues

void Connection::start(std::unique_ptr<Errand> errand) {
    if (hung_up_) return;
    Errand& started = *(pending_.back().errand = std::move(errand));
    Line& line = line_for(started.pool());
    if (!behind() && (!started.will_wait() || (line.backlog.empty() && has_place(line)))) {
        started.begin(false);
    } else {
        line.backlog.push_back(started.command());
    }
}

void Connection::admit(Line& line) {
    while (!line.backlog.empty()) {
        Pending* pending = find(line.backlog.front());
        if (pending != nullptr && pending->reply.empty()) {
            // The replies that are held back can go only once the first has been made.
            const bool blocks_the_rest = pending == &pending_.front() && output_.empty();
            if (stalled_) {
                pending->errand->withdraw({Code::full, "too many replies are unread; read them"});
            } else if (has_place(line) && (!behind() || blocks_the_rest)) {
                pending->errand->begin(true);
            } else {
                return;
            }
        }
        line.backlog.pop_front();
    }
}

bool Connection::has_place(const Line& line) const {
    return line.places < std::max<std::size_t>(1, line.pool->state().rules().capacity());
}

void Connection::free_place(const RunningPool& pool) {
    Line& line = line_for(pool);
    --line.places;
    if (!line.backlog.empty()) settle_.schedule();
}

Connection::Line& Connection::line_for(const RunningPool& pool) {
    auto found = std::ranges::find(lines_, &pool, &Line::pool);
    if (found != lines_.end()) return *found;
    found = std::ranges::find_if(lines_,
                                 [](auto& line) { return line.places + line.backlog.size() == 0; });
    if (found == lines_.end()) return lines_.emplace_back(Line{&pool});
    found->pool = &pool;
    return *found;
}

// ---- Output

Connection::Pending* Connection::find(std::uint64_t command) {
    const std::uint64_t index = command - first_pending_;
    return index < pending_.size() ? &pending_[index] : nullptr;
}

void Connection::release_request(std::uint64_t command) {
    if (Pending* pending = find(command))
        request_bytes_ -= std::exchange(pending->request_bytes, 0);
}

void Connection::answer(std::uint64_t command, std::string reply) {
    release_request(command);
    Pending& pending = *find(command);
    invariant(pending.reply.empty(), "a command is answered once");
    reply_bytes_ += reply.size();
    pending.reply = std::move(reply);
    settle_.schedule();
}

bool Connection::send_event(const io::Fields& fields) {
    if (output_.size() > event_backlog) {
        ++lost_events_;
        return false;
    }
    if (!pending_.empty()) return true;  // Events begin after the reply to EVENTS.
    output_.append(encode_event(fields, mode_.version));
    settle_.schedule();
    return true;
}

// Once in a turn, so that the replies of a turn go out in one write.
void Connection::settle(bool may_hold) {
    account();
    clients_.enforce_budget();
    if (!socket_) return;
    collect_replies();
    // While more replies keep coming, they are gathered. A slow call ends that, by leaving a lull.
    const bool hold = may_hold && (!pending_.empty() || clients_.calls_are_waiting()) &&
                      !output_.empty() && output_.size() < batch_size;
    hold ? flush_.schedule_at_lull() : write();
    if (!socket_) return;
    parse_saved();
    for (Line& line : lines_) admit(line);
    account();

    if (end_was_read_ && unparsed_.empty() && input_ == Input::open) input_ = Input::ended;
    if (input_ == Input::ended && pending_.empty() && output_.empty()) return close();
    const bool reading = !end_was_read_ && unparsed_.empty() && takes_commands();
    socket_.want({.read = reading, .write = !hold && !output_.empty()});
    // An end of input may be a half-close. Only a hang-up shows that nobody awaits the replies.
    if (!reading && !hang_up_.following() && !hang_up_.follow_hang_up(socket_.fd())) close();
}

void Connection::collect_replies() {
    for (; !pending_.empty() && !pending_.front().reply.empty(); ++first_pending_) {
        reply_bytes_ -= pending_.front().reply.size();
        output_.take(std::move(pending_.front().reply));
        pending_.pop_front();
    }
}

void Connection::write() {
    if (output_.empty()) return;
    const io::Transfer transfer = io::write_some(socket_.fd(), output_.view());
    if (transfer.ended) return on_hang_up();
    output_.consume(transfer.count);
    if (transfer.count > 0) {
        last_progress_ = clients_.loop().turn_began();
        stalled_ = false;
        stall_.cancel();
    }
    if (output_.empty() && lost_events_ > 0) {
        output_.append(encode_lost_events(std::exchange(lost_events_, 0), mode_.version));
    }
    if (!output_.empty() && behind() && !stalled_ && !stall_.pending())
        stall_.set_after(stall_time);
}

bool Connection::behind() const { return reply_bytes_ + output_.size() > clients_.share(); }

// ---- Memory

void Connection::account() {
    const std::size_t bytes = !socket_ ? 0
                                       : reader_.held() + unparsed_.size() + request_bytes_ +
                                             reply_bytes_ + output_.size();
    clients_.account(std::exchange(accounted_, bytes), bytes);
}

void Connection::shed() {
    const std::size_t replies = reply_bytes_ + output_.size();
    const std::size_t requests = request_bytes_;
    if (reader_.receiving() && reader_.held() >= std::max(requests, replies)) {
        reader_.skip_command();
        next_command(0).fail(over_budget());
    } else if (requests > replies) {
        for (const Pending& pending : pending_) {
            if (pending.errand && pending.request_bytes > 0)
                pending.errand->withdraw(over_budget());
        }
        if (request_bytes_ == requests) close();
    } else if (!drop_large_replies()) {
        close();
    }
    account();
}

bool Connection::drop_large_replies() {
    std::string error;
    protocol::Writer(error).error(
        {Code::failed, "the call ran, but --max-buffered left no room for its reply"});
    const std::size_t before = reply_bytes_;
    for (Pending& pending : pending_) {
        if (pending.reply.size() <= kibibyte) continue;
        reply_bytes_ -= pending.reply.size() - error.size();
        std::string(error).swap(pending.reply);
    }
    return reply_bytes_ < before;
}

void Connection::bid_farewell() {
    if (mode_.admin || input_ != Input::open || !pending_.empty() || !output_.empty()) return;
    protocol::Writer(output_.back()).error({Code::stopping, "the supervisor has stopped"});
    io::write_some(socket_.fd(), output_.view());
}

void Connection::close() {
    if (!socket_) return;
    socket_.close();
    stall_.cancel();
    account();
    clients_.remove(*this);
    // Last first, so that none is handed what an earlier one gives up.
    while (!pending_.empty()) pending_.pop_back();
    clients_.left(id_);
}

}  // namespace procpool::server
