#pragma once

#include <list>
#include <string>
#include <utility>

#include "base/failure.hpp"
#include "io/heap.hpp"
#include "io/loop.hpp"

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

    void set_limit(std::size_t bytes);
    // Frees memory until it is within the limit. That happens by itself at the end of each turn.
    void enforce();

    [[nodiscard]] std::size_t held() const { return held_; }
    // With more than this, a client is made to wait.
    [[nodiscard]] std::size_t share() const { return limit_ / 8; }

    // For a request that is dropped to free memory, and for a reply.
    static Failure refusal();
    static Failure lost_reply();

private:
    friend class Account;
    [[nodiscard]] Account& next_to_shed() const;

    io::Loop& loop_;
    io::Callback exceeded_;
    io::Deferred enforce_;
    io::Heap heap_{loop_};
    std::list<Account*> accounts_;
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
    void note_progress() { last_progress_ = budget_.loop_.turn_began(); }
    // Has the other large accounts shed first. False if they have, and that was not enough.
    [[nodiscard]] bool spare() { return !std::exchange(spared_, true); }
    [[nodiscard]] Time last_progress() const { return last_progress_; }
    [[nodiscard]] std::size_t held() const { return held_; }

private:
    friend class Budget;
    friend class Charge;
    void change(std::size_t from, std::size_t to);

    Budget& budget_;
    io::Callback shed_;
    std::list<Account*>::iterator place_;
    std::size_t held_ = 0;
    Time last_progress_{};
    bool spared_ = false;
};

inline void Charge::resize(std::size_t bytes) {
    if (bytes != bytes_) account_->change(std::exchange(bytes_, bytes), bytes);
}

}  // namespace procpool::lending
