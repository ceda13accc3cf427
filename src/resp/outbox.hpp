#pragma once

#include <deque>
#include <memory>

#include "base/byte_queue.hpp"
#include "lending/budget.hpp"

namespace procpool::resp {

// What a command keeps while it awaits its reply. Destroying it gives the command up.
class PendingCommand : Pinned {
public:
    enum class Awaits { worker, lease, part, report };

    virtual ~PendingCommand() = default;
    [[nodiscard]] virtual Awaits awaits() const = 0;
    // Answers with the error, if the command has not begun to run.
    virtual void withdraw(const Error& /*error*/) {}
    // Lets it go on though its client is paused.
    virtual void urge() {}
    // Its client has caught up with its replies.
    virtual void resume() {}
};

// The replies to one client. Commands are answered in any order, and the replies leave in theirs.
class Outbox {
public:
    using Place = std::uint64_t;

    explicit Outbox(lending::Account& account) : charge_(account, 0) {}

    // For the next command.
    Place reserve();
    void keep(Place place, std::unique_ptr<PendingCommand> command);
    void fill(Place place, std::string reply);
    // Something that no command asked for, such as an event.
    void append(std::string_view bytes);

    // Makes ready the replies that nothing unanswered precedes. Not for a command's own callback.
    void collect();
    [[nodiscard]] std::string_view ready() const { return ready_.view(); }
    void consume(std::size_t count);

    void withdraw(const Error& error, PendingCommand::Awaits awaited);
    void urge_first();
    void resume();
    // Puts an error in the place of each large reply that is not yet ready. False if there is none.
    bool drop_large_replies(const Error& error);
    void clear();

    // The commands whose replies are not yet ready.
    [[nodiscard]] std::size_t pending() const { return places_.size(); }
    // Whether the last command awaits a report, which later ones should not pile up behind.
    [[nodiscard]] bool awaits_report() const;
    [[nodiscard]] std::size_t bytes() const { return charge_.bytes(); }

private:
    struct Entry {
        std::unique_ptr<PendingCommand> command{};
        std::string reply{};  // Empty until it is answered.
    };

    void recharge() { charge_.resize(held_back_ + ready_.size()); }

    std::deque<Entry> places_;
    Place first_ = 0;
    std::size_t held_back_ = 0;
    ByteQueue ready_;
    lending::Charge charge_;
};

}  // namespace procpool::resp
