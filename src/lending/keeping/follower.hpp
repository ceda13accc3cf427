#pragma once

#include <list>

#include "io/loop.hpp"
#include "lending/keeping/kept_table.hpp"

namespace procpool::lending {

// One caller's wait for something of a kept call: its outcome, its token, or that it is cancelled.
// Destroying it leaves the call to run on.
class Follower : Pinned {
public:
    using List = std::list<Follower*>;

    // The sink hears one outcome, which may be before the Keeper's method returns.
    Follower(io::Loop& loop, CallSink& sink)
        : sink_(sink), patience_(loop, [this] { tell(pending_()); }) {}
    ~Follower() { leave(); }

    // The id of the call that it follows, which may have been another caller's.
    [[nodiscard]] const std::string& call_id() const { return call_id_; }

private:
    friend class Keeper;

    void join(List& list) {
        leave();
        list_ = &list;
        place_ = list.insert(list.end(), this);
    }
    void leave() {
        patience_.cancel();
        if (list_ != nullptr) std::exchange(list_, nullptr)->erase(place_);
    }
    void tell(worker::Answer answer) {
        leave();
        outcome_.reset();
        answer ? sink_.on_reply(std::move(*answer)) : sink_.on_failure(answer.problem());
    }

    CallSink& sink_;
    io::Timer patience_;
    std::function<Failure()>
        pending_;  // For one who asked by a token, and may be told to ask again.
    List* list_ = nullptr;
    List::iterator place_;
    std::string call_id_;
    SharedAnswer outcome_;  // While it waits for its turn to be told.
};

}  // namespace procpool::lending
