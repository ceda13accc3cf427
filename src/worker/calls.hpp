#pragma once

#include <map>
#include <set>
#include <vector>

#include "worker/request.hpp"

namespace procpool::worker {

enum class Purpose { call, probe, reset };

// A request that a worker has been given, until its answer is passed on.
struct Call {
    CallNumber number;
    Owner owner;
    Purpose purpose;
    Request request;

    // Its places among all that is written to the worker, once it is on its way.
    static constexpr std::uint64_t unsent = UINT64_MAX;
    std::uint64_t start = unsent;
    std::uint64_t end = unsent;

    Reply reply{};  // As much as has come.
    // Set if the call can run out of time by itself, and leave the worker to the others.
    std::optional<Duration> own_limit{};
    Time deadline = forever;
    bool abandoned = false;
    bool overdue = false;  // It was given up at --call-timeout.
    bool paused = false;
    std::size_t overrun = 0;  // The bytes of the parts that came while it was paused.

    [[nodiscard]] bool sent() const { return start != unsent; }
};

// The calls of one worker, oldest first. A call never moves, so its request can be lent.
class Calls {
public:
    Call& add(Owner owner, Purpose purpose, Request request) {
        const CallNumber number = ++last_number_;
        return calls_
            .emplace_hint(calls_.end(), number, Call{number, owner, purpose, std::move(request)})
            ->second;
    }
    void remove(Call& call) {
        set_deadline(call, forever);
        if (call.abandoned) --abandoned_;
        calls_.erase(CallNumber(call.number));
    }
    void clear() {
        while (!empty()) remove(first());
    }
    void abandon(Call& call) {
        if (!std::exchange(call.abandoned, true)) ++abandoned_;
    }

    [[nodiscard]] bool empty() const { return calls_.empty(); }
    [[nodiscard]] std::size_t size() const { return calls_.size(); }
    [[nodiscard]] bool all_abandoned() const { return abandoned_ == size(); }
    [[nodiscard]] Call& first() { return calls_.begin()->second; }
    [[nodiscard]] const Call& first() const { return calls_.begin()->second; }
    [[nodiscard]] Call* find(CallNumber number) {
        const auto found = calls_.find(number);
        return found == calls_.end() ? nullptr : &found->second;
    }
    // Those from this number on.
    template <class Visit> void each(Visit visit, CallNumber from = 0) {
        for (auto next = calls_.lower_bound(from); next != calls_.end(); ++next)
            visit(next->second);
    }
    [[nodiscard]] CallNumber next_number() const { return last_number_ + 1; }

    void set_deadline(Call& call, Time deadline) {
        if (call.deadline < forever) deadlines_.erase({call.deadline, call.number});
        call.deadline = deadline;
        if (deadline < forever) deadlines_.emplace_hint(deadlines_.end(), deadline, call.number);
    }
    [[nodiscard]] Time next_deadline() const {
        return deadlines_.empty() ? forever : deadlines_.begin()->first;
    }
    [[nodiscard]] Call& first_to_expire() { return calls_.at(deadlines_.begin()->second); }

private:
    std::map<CallNumber, Call> calls_;
    std::set<std::pair<Time, CallNumber>> deadlines_;
    CallNumber last_number_ = 0;
    std::size_t abandoned_ = 0;
};

}  // namespace procpool::worker
