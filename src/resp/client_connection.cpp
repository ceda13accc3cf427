#include "resp/client_connection.hpp"

#include <sys/socket.h>

#include "io/transfer.hpp"
#include "resp/commands.hpp"
#include "resp/door.hpp"
#include "resp/maps.hpp"
#include "resp/shedding.hpp"

namespace procpool::resp {
namespace {

constexpr Duration stall_time = 2s;
// Replies are gathered into one write up to here.
constexpr std::size_t largest_gathering = 16 * kibibyte;
// Commands that have made this much in replies, such as METRICS, have had their turn of the loop.
constexpr std::size_t replies_in_a_turn = 128 * kibibyte;

}  // namespace

ClientConnection::ClientConnection(Door& door, pool::ClientId id, Fd socket, bool admin)
    : door_(door),
      id_(id),
      mode_{.admin = admin},
      hang_up_(door.context().edges, [this](io::Edge) { on_hang_up(); }),
      socket_(door.context().loop, [this](io::Readiness readiness) { on_ready(readiness); }),
      settle_(door.context().loop, [this] { settle(true); }),
      flush_(door.context().loop, [this] { settle(false); }),
      resume_(door.context().loop,
              [this] {
                  made_this_turn_ = 0;
                  hung_up() ? run_last_commands() : settle_.schedule();
              }),
      stall_(door.context().loop, [this] { on_stall(); }),
      account_(door.context().budget, [this] { free_memory(); }),
      inbox_(account_, *this),
      outbox_(account_) {
    socket_.open(std::move(socket));
    socket_.want({.read = true});
}

// ---- Input

void ClientConnection::on_ready(io::Readiness readiness) {
    made_this_turn_ = 0;
    if (readiness.read) read();
    // Now, since very many connections may be read before this turn ends.
    door_.context().budget.enforce();
    settle_.schedule();
}

// False if there was nothing to read.
bool ClientConnection::read() {
    const io::Chunk chunk(socket_.fd());
    account_.note_progress();
    run_commands(chunk.bytes());
    if (chunk.ended && input_ == Input::open) input_ = Input::end_read;
    return chunk.count > 0;
}

void ClientConnection::run_commands(std::string_view input) {
    const std::size_t before = outbox_.bytes();
    replies_allowed_ = before + replies_in_a_turn - std::min(replies_in_a_turn, made_this_turn_);
    inbox_.take(input, door_.context().pools.max_request());
    made_this_turn_ += outbox_.bytes() - before;
    if (input_ == Input::ended || input_ == Input::ignored) inbox_.clear();
    if (inbox_.has_unparsed() && outbox_.bytes() >= replies_allowed_) {
        resume_.schedule_next_turn();
    }
}

bool ClientConnection::takes_commands() const {
    if (input_ == Input::hung_up) return true;
    return has_room() && outbox_.bytes() < replies_allowed_;
}

bool ClientConnection::has_room() const {
    if (input_ != Input::open && input_ != Input::end_read) return false;
    if (outbox_.pending() >= pipeline_depth && outbox_.pending() >= door_.batched_depth()) {
        return false;
    }
    // A client that writes everything before it reads would wait for us forever, and we for it.
    // So once it has stalled, its commands are read on, and refused.
    return !outbox_.awaits_report() &&
           (stalled() || account_.held() - inbox_.bytes() <= door_.context().budget.share());
}

void ClientConnection::on_command(protocol::Words& words) {
    const ReplyTo to = next_reply();
    if (!hung_up() && outbox_.take_withdrawal(to.place)) return to.fail(Outbox::withdrawal());
    run_command({door_, *this, to, words});
}

void ClientConnection::on_bad_command(const Failure& failure, bool broken) {
    next_reply().fail(failure);
    if (broken) close_after_replies();
}

ReplyTo ClientConnection::next_reply() {
    return {&door_, id_, hung_up() ? 0 : outbox_.reserve(mode_.explains), mode_.version};
}

void ClientConnection::add_pending(const ReplyTo& to, std::unique_ptr<PendingCommand> command) {
    if (!hung_up()) outbox_.add_pending(to.place, std::move(command));
}

void ClientConnection::close_after_replies() {
    input_ = hung_up() ? Input::hung_up_and_ended : Input::ended;
}

void ClientConnection::on_hang_up() {
    if (hung_up()) return;
    if (input_ != Input::open && input_ != Input::end_read) return close();
    input_ = Input::hung_up;
    outbox_.clear();
    socket_.want({});
    // It may only have stopped reading, and could otherwise send for ever.
    ::shutdown(socket_.fd(), SHUT_RDWR);
    run_last_commands();
}

// A CHECKIN that it sent before it left must still count. Behind much else, that takes some turns.
void ClientConnection::run_last_commands() {
    // The second read usually finds the end, so that its leases are free within this turn.
    for (int reads = 0; reads < 2; ++reads) {
        if (input_ != Input::hung_up || !read()) return close();
    }
    resume_.schedule_next_turn();
}

// ---- Output

void ClientConnection::answer(Outbox::Place place, std::string reply, bool more_coming) {
    if (hung_up()) return;
    outbox_.fill(place, std::move(reply));
    note_answer(more_coming);
}

void ClientConnection::fail(Outbox::Place place, const Failure& failure) {
    if (hung_up()) return;
    outbox_.fail(place, failure);
    note_answer(false);
}

bool ClientConnection::steer(std::uint64_t number, Outbox::Steering what) {
    const bool done = !hung_up() && outbox_.steer(number, what);
    if (done) note_answer(false);
    return done;
}

void ClientConnection::note_answer(bool more_coming) {
    more_coming_ = more_coming;
    // At once, or a quick pool would run the whole pipeline before this turn ends.
    if (!paused()) judge_pace();
    settle_.schedule();
}

bool ClientConnection::send_event(const io::Fields& fields, bool of_call) {
    if (outbox_.bytes() > (of_call ? event_backlog / 2 : event_backlog)) {
        ++lost_events_;
        return false;
    }
    if (outbox_.pending() > 0) return true;  // Events begin after the reply to EVENTS.
    outbox_.append(encode_event(fields, mode_.version));
    settle_.schedule();
    return true;
}

// Once in a turn, so that the replies of a turn go out in one write.
void ClientConnection::settle(bool may_hold) {
    door_.context().budget.enforce();
    if (hung_up()) return;
    outbox_.collect();
    // While more replies keep coming, they are gathered. A slow call ends that, by leaving a lull.
    const std::size_t ready = outbox_.ready().size();
    const bool hold = may_hold && (outbox_.pending() > 0 || more_coming_) && ready > 0 &&
                      ready < largest_gathering;
    hold ? flush_.schedule_at_lull(gathering_time()) : write();
    if (hung_up()) return;
    judge_pace();
    // The replies that are held back can go only once the first has been made.
    if (paused() && outbox_.ready().empty()) outbox_.urge_first();
    if (inbox_.has_unparsed()) run_commands({});

    if (input_ == Input::end_read && !inbox_.has_unparsed()) input_ = Input::ended;
    if (input_ == Input::ended && outbox_.pending() == 0 && outbox_.bytes() == 0) return close();
    const bool reading = input_ == Input::open && !inbox_.has_unparsed() && has_room();
    socket_.want({.read = reading, .write = !hold && !outbox_.ready().empty()});
    // An end of input may be a half-close. Only a hang-up shows that nobody awaits the replies.
    if (!reading && !hang_up_.following() && !hang_up_.follow_hang_up(socket_.fd())) close();
}

// A client whose further calls are in a queue loses nothing by waiting for those.
Duration ClientConnection::gathering_time() const {
    return more_coming_ && outbox_.pending() > 0 ? 2ms : 250us;
}

void ClientConnection::write() {
    if (outbox_.ready().empty()) return;
    flush_.cancel();
    const io::Transfer transfer = io::write_some(socket_.fd(), outbox_.ready());
    if (transfer.ended) return on_hang_up();
    outbox_.consume(transfer.count);
    if (transfer.count > 0) {
        account_.note_progress();
        if (stalled()) pace_ = Pace::behind;
        stall_.cancel();
    }
    if (outbox_.ready().empty() && lost_events_ > 0) {
        outbox_.append(encode_lost_events(std::exchange(lost_events_, 0), mode_.version));
    }
}

void ClientConnection::judge_pace() {
    const bool behind = outbox_.bytes() > door_.context().budget.share();
    if (behind && !stalled() && !outbox_.ready().empty() && !stall_.pending()) {
        stall_.set_after(stall_time);
    }
    if (behind == paused()) return;
    pace_ = behind ? Pace::behind : Pace::keeping_up;
    if (!behind) stall_.cancel();
    door_.context().pools.pause(id_, behind);
    if (!behind) outbox_.resume();
}

void ClientConnection::on_stall() {
    pace_ = Pace::stalled;
    outbox_.withdraw(unread_replies(), PendingCommand::Awaits::worker);
    settle_.schedule();
}

void ClientConnection::free_memory() {
    if (shed(account_, inbox_, outbox_)) {
        // Its refusals and the rest of its last read are no reason to close it as well.
        if (account_.held() <= 2 * io::Chunk::capacity) account_.note_progress();
    } else if (account_.last_progress() < io::now() - stall_time || !account_.spare()) {
        close();
    }
}

Failure ClientConnection::unread_replies() {
    return {Code::full, "too many replies are unread; read them"};
}

// ---- The end

bool ClientConnection::delivering() const {
    return outbox_.bytes() > 0 && account_.last_progress() > io::now() - 1s;
}

void ClientConnection::bid_farewell() {
    if (mode_.admin || input_ != Input::open || outbox_.pending() + outbox_.bytes() > 0) return;
    std::string farewell;
    protocol::Writer(farewell).error(one_line({Code::stopping, "the supervisor has stopped"}));
    io::write_some(socket_.fd(), farewell);
}

void ClientConnection::close() {
    if (!socket_) return;
    socket_.close();
    stall_.cancel();
    input_ = Input::hung_up_and_ended;
    inbox_.clear();
    outbox_.clear();
    door_.remove(id_);
}

}  // namespace procpool::resp
