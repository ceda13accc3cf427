#include "lending/budget.hpp"

#include <bit>

#include "base/invariant.hpp"

namespace procpool::lending {

Budget::Budget(io::Loop& loop, io::Callback exceeded)
    : loop_(loop), exceeded_(std::move(exceeded)), enforce_(loop, [this] { enforce(); }) {}

void Budget::include(worker::MessageRooms& rooms) {
    rooms_ = &rooms;
    // They only save time, so they get what clients are unlikely to need.
    rooms.may_grow = [this](std::size_t bytes) { return held() + bytes <= limit_ / 4 * 3; };
}

void Budget::set_limit(std::size_t bytes) {
    limit_ = bytes;
    heap_.set_limit(bytes);
    enforce_.schedule();
}

void Budget::enforce() {
    if (held() <= limit_) return;
    if (rooms_ != nullptr) rooms_->release_idle();
    if (held_ <= limit_) return;
    while (held_ > limit_) next_to_shed().shed_();
    rank_changed_accounts();
    for (const Rank& rank : ranks_) {
        for (auto last = rank.rbegin(); last != rank.rend() && last->second->spared_; ++last) {
            last->second->spared_ = false;
            last->second->note_change();
        }
    }
    exceeded_();
}

void Budget::rank_changed_accounts() {
    for (Account* each : changed_) {
        each->place_in_changed_.reset();
        each->leave_rank();
        if (each->held_ == 0) continue;
        each->rank_ = &ranks_.at(std::bit_width(each->held_));
        const Rank::key_type key{each->spared_, each->last_progress_, each->number_};
        each->place_in_rank_ = each->rank_->emplace(key, each).first;
    }
    changed_.clear();
}

// Of those that hold much, the one that has been inactive longest. So clients that stall cannot
// crowd out a large request that is moving. Much is about half of the average, or more.
Account& Budget::next_to_shed() {
    rank_changed_accounts();
    std::size_t holders = 0;
    for (const Rank& rank : ranks_) holders += rank.size();
    invariant(holders > 0, "what is held is on an account");
    const Rank::value_type* next = nullptr;
    for (std::size_t i = std::bit_width(held_ / holders / 2); i < ranks_.size(); ++i) {
        if (ranks_.at(i).empty()) continue;
        const Rank::value_type& first = *ranks_.at(i).begin();
        if (next == nullptr || first.first < next->first) next = &first;
    }
    invariant(next != nullptr, "some account holds the average or more");
    return *next->second;
}

Failure Budget::refusal() {
    return {Code::full, "the supervisor is holding all that --max-buffered allows; try again",
            Cause::max_buffered};
}

Failure Budget::lost_reply() {
    return {Code::failed, "the call ran, but --max-buffered left no room for its reply",
            Cause::max_buffered};
}

Account::Account(Budget& budget, io::Callback shed)
    : budget_(budget),
      shed_(std::move(shed)),
      number_(budget.accounts_opened_++),
      last_progress_(budget.loop_.turn_began()) {}

Account::~Account() {
    invariant(held_ == 0, "no charge outlives its account");
    leave_rank();
    if (!place_in_changed_) return;
    Account* last = budget_.changed_.back();
    last->place_in_changed_ = place_in_changed_;
    budget_.changed_[*place_in_changed_] = last;
    budget_.changed_.pop_back();
}

void Account::leave_rank() {
    if (rank_ != nullptr) std::exchange(rank_, nullptr)->erase(place_in_rank_);
}

void Account::change(std::size_t from, std::size_t to) {
    held_ += to - from;
    note_change();
    budget_.note_use(to > from ? to - from : 0);
    budget_.held_ += to - from;
    if (budget_.held() > budget_.limit_) budget_.enforce_.schedule();
}

}  // namespace procpool::lending
