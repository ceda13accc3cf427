#include "lending/budget.hpp"

#include <algorithm>
#include <tuple>

#include "base/invariant.hpp"

namespace procpool::lending {
namespace {

constexpr std::size_t worth_giving_back = 256 << 10;

}  // namespace

Budget::Budget(io::Loop& loop, io::Callback exceeded)
    : loop_(loop), exceeded_(std::move(exceeded)), enforce_(loop, [this] { enforce(); }) {}

void Budget::set_limit(std::size_t bytes) {
    limit_ = bytes;
    enforce_.schedule();
}

void Budget::enforce() {
    if (held_ <= limit_) return;
    while (held_ > limit_) next_to_shed().shed_();
    for (Account* each : accounts_) each->spared_ = false;
    exceeded_();
}

// Of those that hold much, the one that has been inactive longest. So clients that stall cannot
// crowd out a large request that is moving.
Account& Budget::next_to_shed() const {
    const auto holders = static_cast<std::size_t>(
        std::ranges::count_if(accounts_, [](const Account* each) { return each->held() > 0; }));
    const std::size_t much = held_ / holders / 2;
    return **std::ranges::min_element(accounts_, {}, [much](const Account* each) {
        return std::tuple(each->held() <= much, each->spared_, each->last_progress());
    });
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
      place_(budget.accounts_.insert(budget.accounts_.end(), this)) {
    note_progress();
}

Account::~Account() {
    invariant(held_ == 0, "no charge outlives its account");
    budget_.accounts_.erase(place_);
}

void Account::change(std::size_t from, std::size_t to) {
    held_ += to - from;
    if (budget_.held_ > worth_giving_back) budget_.heap_.note_use();
    budget_.held_ += to - from;
    if (budget_.held_ > budget_.limit_) budget_.enforce_.schedule();
}

}  // namespace procpool::lending
