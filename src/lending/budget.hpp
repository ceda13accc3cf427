#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "base/failure.hpp"
#include "io/heap.hpp"
#include "io/loop.hpp"
#include "io/transfer.hpp"
#include "worker/speaking/message_rooms.hpp"

// The memory that is held for clients, which --max-buffered limits.
namespace procpool::lending {

class Account;

// Bytes on an account. Whoever owns the bytes owns the charge, so they leave the budget together.
class Charge {
public:
    Charge() = default;
    Charge(Account& account, std::size_t bytes) : account_(&account) { resize(bytes); }
    Charge(Charge&& other) noexcept
        : account_(other.account_), bytes_(std::exchange(other.bytes_, 0)) {}
    Charge& operator=(Charge other) noexcept {
        std::swap(account_, other.account_);
        std::swap(bytes_, other.bytes_);
        return *this;
    }
    ~Charge() { resize(0); }

    void resize(std::size_t bytes);
    [[nodiscard]] std::size_t bytes() const { return bytes_; }

private:
    Account* account_ = nullptr;
    std::size_t bytes_ = 0;
};

// A request that waits for a worker.
class Payload {
public:
    // What keeping track of it takes, so that tiny requests are not free.
    static constexpr std::size_t overhead = 256;

    Payload() = default;
    Payload(Account& account, std::string bytes)
        : charge_(account, bytes.size() + overhead), bytes_(std::move(bytes)) {}

    [[nodiscard]] std::string_view bytes() const { return bytes_; }
    // It is charged no more.
    std::string release() {
        charge_ = {};
        return std::exchange(bytes_, {});
    }

private:
    Charge charge_;
    std::string bytes_;
};

class Budget : Pinned {
public:
    // `exceeded` is told each time that memory has had to be freed.
    Budget(io::Loop& loop, io::Callback exceeded);

    // From now on these count too, and are the first to be freed.
    void include(worker::MessageRooms& rooms);
    void set_limit(std::size_t bytes);
    // Frees memory until it is within the limit. That happens by itself at the end of each turn.
    void enforce();

    [[nodiscard]] std::size_t held() const {
        return held_ + (rooms_ != nullptr ? rooms_->bytes : 0);
    }
    // With more than this, a client is made to wait.
    [[nodiscard]] std::size_t share() const { return limit_ / 8; }

    // For a request that is dropped to free memory, and for a reply.
    static Failure refusal();
    static Failure lost_reply();

private:
    friend class Account;
    // Accounts of about one size, in the order of shedding: by whether they have been spared, by
    // their last progress, and by their age.
    using Rank = std::map<std::tuple<bool, Time, std::uint64_t>, Account*>;
    static constexpr std::size_t worth_giving_back = 256 << 10;

    void note_use(std::size_t bytes) {
        if (held_ > worth_giving_back) heap_.note_use(bytes);
    }
    void rank_changed_accounts();
    [[nodiscard]] Account& next_to_shed();

    io::Loop& loop_;
    worker::MessageRooms* rooms_ = nullptr;
    io::Callback exceeded_;
    io::Deferred enforce_;
    io::Heap heap_{loop_};
    // By the bit width of what they hold. An account is ranked anew only when one has to be shed,
    // so calls within the limit do not pay for the order.
    std::array<Rank, std::numeric_limits<std::size_t>::digits + 1> ranks_;
    std::vector<Account*> changed_;
    std::uint64_t accounts_opened_ = 0;
    std::size_t limit_ = 0;
    std::size_t held_ = 0;
};

// All that is held for one client. It must outlive its charges.
class Account : Pinned {
public:
    // `shed` must free some of it, as gently as it can, unless `spare` lets it off.
    Account(Budget& budget, io::Callback shed);
    ~Account();

    // The client has sent or read something.
    void note_progress() {
        last_progress_ = budget_.loop_.turn_began();
        note_change();
        // A read may fill room that was charged long before.
        budget_.note_use(io::Chunk::capacity);
    }
    // Has the other large accounts shed first. False if they have, and that was not enough.
    [[nodiscard]] bool spare() {
        note_change();
        return !std::exchange(spared_, true);
    }
    [[nodiscard]] Time last_progress() const { return last_progress_; }
    [[nodiscard]] std::size_t held() const { return held_; }

private:
    friend class Budget;
    friend class Charge;
    void change(std::size_t from, std::size_t to);
    void note_change() {
        if (place_in_changed_) return;
        place_in_changed_ = budget_.changed_.size();
        budget_.changed_.push_back(this);
    }
    void leave_rank();

    Budget& budget_;
    io::Callback shed_;
    std::uint64_t number_;
    std::optional<std::size_t> place_in_changed_;
    Budget::Rank* rank_ = nullptr;
    Budget::Rank::iterator place_in_rank_;
    std::size_t held_ = 0;
    Time last_progress_{};
    bool spared_ = false;
};

inline void Charge::resize(std::size_t bytes) {
    if (bytes != bytes_) account_->change(std::exchange(bytes_, bytes), bytes);
}

}  // namespace procpool::lending
