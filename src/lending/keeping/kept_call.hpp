#pragma once

#include "lending/call.hpp"
#include "lending/keeping/follower.hpp"
#include "lending/keeping/store.hpp"

namespace procpool::lending {

class Keeper;

// A kept call, from when it is on disk until its outcome is. It sees to it that a worker gets the
// request only once the store says that the call runs.
class KeptCall final : Pinned, public CallSink {
public:
    enum class Stage {
        put_aside,  // It is in no queue.
        waiting,
        marking,  // It holds a worker, and waits for the store.
        running,
        ended,
    };

    KeptCall(Keeper& keeper, KeptId own_id, std::shared_ptr<RunningPool> pool, Order order);

    // For a new call, which the pool may refuse at once.
    void start();
    // Gives up its place or its worker.
    void put_aside();
    void resume();
    // For one that will not be resumed, so that the store says that it waits.
    void unmark_if_aside();

    // Each of these ends it at once. The failure is its outcome,
    void give_up(const Failure& failure);
    // or it is forgotten, since nobody has its token,
    void refuse(const Failure& failure);
    // or the store has its outcome already.
    void cancel();

    [[nodiscard]] Stage stage() const { return stage_; }
    // PENDING.
    [[nodiscard]] Failure pending() const;

    const KeptId id;
    Follower::List followers;
    bool has_token = false;
    bool recovered = false;  // It waited through a restart.
    bool refused = false;    // It has ended, and is to be forgotten.

private:
    void on_worker() override;
    void on_running(bool running) override;
    bool puts_up_with(const Failure& refusal) override;
    void on_reply(worker::Reply reply) override;
    void on_failure(const Failure& failure) override;

    void on_marked(unsigned attempt, bool stored);
    void unmark();
    void end(worker::Answer outcome);

    Keeper& keeper_;
    Stage stage_ = Stage::put_aside;
    enum class Mark { none, asked, stored };
    Mark mark_ = Mark::none;  // That it runs.
    unsigned attempt_ = 0;    // Tells the store's answer to the last mark from earlier ones.
    bool refusable_ = false;
    bool cancelled_ = false;
    bool has_run_ = false;
    bool awaits_pool_ = false;
    Call call_;
};

}  // namespace procpool::lending
