#pragma once

#include <map>
#include <memory>
#include <utility>

#include "worker/call.hpp"

namespace procpool::worker {

// The calls that one worker has, oldest first.
class Calls {
public:
    void add(std::shared_ptr<Call> call) {
        static_cast<Progress&>(*call) = {.number = ++last_number_};
        calls_.emplace_hint(calls_.end(), last_number_, std::move(call));
    }
    std::shared_ptr<Call> remove(Call& call) {
        if (call.abandoned) --abandoned_;
        return std::move(calls_.extract(call.number).mapped());
    }
    void clear() {
        calls_.clear();
        abandoned_ = 0;
    }
    void abandon(Call& call) {
        if (!std::exchange(call.abandoned, true)) ++abandoned_;
    }

    [[nodiscard]] bool empty() const { return calls_.empty(); }
    [[nodiscard]] std::size_t size() const { return calls_.size(); }
    [[nodiscard]] bool all_abandoned() const { return abandoned_ == size(); }
    [[nodiscard]] Call& first() const { return *calls_.begin()->second; }
    [[nodiscard]] Call& last() const { return *calls_.rbegin()->second; }
    [[nodiscard]] Call* find(CallNumber number) const {
        const auto found = calls_.find(number);
        return found == calls_.end() ? nullptr : found->second.get();
    }
    // Those from this number on.
    template <class Visit> void each(Visit visit, CallNumber from = 0) const {
        for (auto next = calls_.lower_bound(from); next != calls_.end(); ++next)
            visit(*next->second);
    }
    [[nodiscard]] CallNumber next_number() const { return last_number_ + 1; }

private:
    std::map<CallNumber, std::shared_ptr<Call>> calls_;
    CallNumber last_number_ = 0;
    std::size_t abandoned_ = 0;
};

}  // namespace procpool::worker
