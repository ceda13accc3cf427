#pragma once

#include <deque>
#include <limits>
#include <memory>
#include <set>
#include <vector>

#include "base/byte_queue.hpp"
#include "lending/budget.hpp"

namespace procpool::resp {

// What a command keeps while it awaits its reply. Destroying it gives the command up.
class PendingCommand : Pinned {
public:
    enum class Awaits { worker, lease, report, other };
    enum class Stage { waiting, running, fixed };  // Only a plain call can be steered.

    virtual ~PendingCommand() = default;
    [[nodiscard]] virtual Awaits awaits() const { return Awaits::other; }
    // Answers with the failure, if the command has not begun to run.
    virtual void withdraw(const Failure& /*failure*/) {}
    [[nodiscard]] virtual Stage stage() const { return Stage::fixed; }
    // Lets it go on though its client is paused.
    virtual void urge() {}
    // Its client has caught up with its replies.
    virtual void resume() {}
};

// The replies to one client. Commands are answered in any order, and the replies leave in theirs,
// unless the client has asked for each as soon as it is made.
class Outbox {
public:
    using Place = std::uint64_t;
    enum class Steering { ask, withdraw, abandon };

    explicit Outbox(lending::Account& account) : charge_(account, 0) {}

    // For the next command. With `explains`, an error in that place comes with its fields.
    Place reserve(bool explains = false);
    void add_pending(Place place, std::unique_ptr<PendingCommand> command);
    void fill(Place place, std::string reply);
    void fail(Place place, const Failure& failure);
    // Something that no command asked for, such as an event.
    void append(std::string_view bytes);

    // The replies to later commands wait for no other, and each bears its command's number.
    void stop_ordering() { first_unordered_ = std::min(first_unordered_, next_); }

    // Makes ready the replies that need wait no longer. Not for a command's own callback.
    void collect();
    [[nodiscard]] std::string_view ready() const { return ready_.view(); }
    void consume(std::size_t count);

    void withdraw(const Failure& failure, PendingCommand::Awaits awaited);
    // For the unordered call with that number, which need not have been read yet. Returns whether
    // it still waits, was withdrawn, or was withdrawn or abandoned.
    bool steer(std::uint64_t number, Steering what);
    // Whether the command for this place was withdrawn before it was read.
    bool take_withdrawal(Place place) { return withdrawn_unread_.erase(place) > 0; }
    static Failure withdrawal();
    void urge_first();
    void resume();
    // Of the large replies that are not yet ready, cuts each error short, and puts the failure in
    // the place of any other. False if there is none.
    bool drop_large_replies(const Failure& failure);
    void clear();

    // The commands whose replies are not yet ready.
    [[nodiscard]] std::size_t pending() const { return places_.size() - holes_; }
    // Whether the last command awaits a report, which later ones should not pile up behind.
    [[nodiscard]] bool awaits_report() const;
    [[nodiscard]] std::size_t bytes() const { return charge_.bytes(); }

private:
    struct Entry {
        Place place = 0;
        bool hole = false;  // Its reply has left ahead of earlier ones.
        bool explains = false;
        std::unique_ptr<PendingCommand> command{};
        std::string reply{};               // Empty until it is answered.
        std::unique_ptr<Failure> brief{};  // What would be left of it, if it is a large error.
    };

    Entry& at(Place place);
    void collect_unordered();
    void recharge() { charge_.resize(held_back_ + ready_.held()); }

    std::deque<Entry> places_;
    Place next_ = 0;
    Place first_unordered_ = std::numeric_limits<Place>::max();
    std::vector<Place> answered_;  // Of the unordered ones.
    std::set<Place> withdrawn_unread_;
    std::size_t holes_ = 0;
    std::size_t held_back_ = 0;
    ByteQueue ready_;
    lending::Charge charge_;
};

}  // namespace procpool::resp
