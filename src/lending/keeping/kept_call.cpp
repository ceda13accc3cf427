#include "lending/keeping/kept_call.hpp"

#include "config/http.hpp"
#include "lending/keeping/keeper.hpp"

namespace procpool::lending {

KeptCall::KeptCall(Keeper& keeper, KeptId own_id, std::shared_ptr<RunningPool> pool, Order order)
    : id(own_id),
      keeper_(keeper),
      call_(std::move(pool), keeper.account_, std::move(order.request), std::move(order.options),
            *this) {}

void KeptCall::start() {
    stage_ = Stage::waiting;
    refusable_ = true;
    call_.start();
    refusable_ = false;
}

void KeptCall::put_aside() {
    stage_ = Stage::put_aside;
    call_.suspend();
}

void KeptCall::unmark_if_aside() {
    if (stage_ == Stage::put_aside) unmark();
}

void KeptCall::resume() {
    if (stage_ != Stage::put_aside || mark_ == Mark::asked) return;
    const pool::Pool& pool = call_.pool().state();
    if (awaits_pool_ && !pool.established() && !pool.stopping()) return keeper_.resume_later();
    awaits_pool_ = false;
    stage_ = Stage::waiting;
    // A mark that was stored too late is good for the next worker, or on a slow disk none would
    // run.
    call_.resume(mark_ == Mark::none);
}

void KeptCall::give_up(const Failure& failure) { call_.give_up(failure); }

void KeptCall::refuse(const Failure& failure) {
    refusable_ = true;
    give_up(failure);
}

void KeptCall::cancel() {
    cancelled_ = true;
    if (stage_ != Stage::ended) return give_up(cancellation());
    // Its own outcome came too late for the store.
    keeper_.conclude(*this, std::make_shared<const worker::Answer>(cancellation()));
}

Failure KeptCall::pending() const {
    return {Code::pending, has_run_ ? "the call is running; ask again"
                                    : "the call is waiting for a worker; ask again"};
}

void KeptCall::on_worker() {
    stage_ = Stage::marking;
    mark_ = Mark::asked;
    keeper_.store_.ask(
        [id = id](KeptBook& book, Time) {
            book.set_running(id, true);
            return KeptBook::Finding{};
        },
        [&keeper = keeper_, id = id, attempt = ++attempt_](const auto& result) {
            if (!result) keeper.complain(result.problem());
            if (KeptCall* call = keeper.live(id))
                call->on_marked(attempt, static_cast<bool>(result));
        });
}

void KeptCall::on_marked(unsigned attempt, bool stored) {
    if (attempt != attempt_) return;
    mark_ = stored ? Mark::stored : Mark::none;
    if (!stored) {
        put_aside();
        keeper_.resume_later();
    } else if (stage_ == Stage::marking) {
        call_.proceed();
    } else {
        resume();
    }
}

void KeptCall::unmark() {
    if (std::exchange(mark_, Mark::none) == Mark::none) return;
    ++attempt_;
    // If this fails, a restart only takes the call for one that ran.
    keeper_.store_.ask(
        [id = id](KeptBook& book, Time) {
            book.set_running(id, false);
            return KeptBook::Finding{};
        },
        [](const auto&) {});
}

void KeptCall::on_running(bool running) {
    if (std::exchange(has_run_, running) != running)
        running ? ++keeper_.running_ : --keeper_.running_;
    stage_ = running ? Stage::running : Stage::waiting;
    if (running) return;
    if (call_.pauses()) unmark();
    if (keeper_.holds_back()) put_aside();
    if (keeper_.stopping_) unmark();
}

// Like a reload that fails, a start with a broken worker must not cost the calls that wait.
void KeptCall::on_failure(const Failure& failure) {
    Failure kept = failure;
    std::string().swap(kept.parts);  // The file has no place for them.
    end(std::move(kept));
}

bool KeptCall::puts_up_with(const Failure& refusal) {
    if (!recovered || refusal.code != Code::unavailable) return false;
    stage_ = Stage::put_aside;
    awaits_pool_ = true;
    keeper_.resume_later();
    return true;
}

void KeptCall::on_reply(worker::Reply reply) {
    // Now, since a reload may change the pool or remove it.
    if (reply.type.empty()) reply.type = config::reply_type(call_.pool().settings());
    reply.bytes.shrink_to_fit();
    end(std::move(reply));
}

void KeptCall::end(worker::Answer outcome) {
    stage_ = Stage::ended;
    refused = refusable_;
    has_run_ ? static_cast<void>(--keeper_.running_) : unmark();
    const auto shared = std::make_shared<const worker::Answer>(std::move(outcome));
    cancelled_ ? keeper_.conclude(*this, shared) : keeper_.store_outcome(*this, shared, shared);
}

}  // namespace procpool::lending
