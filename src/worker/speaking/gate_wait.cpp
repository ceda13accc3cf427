#include "worker/speaking/gate_wait.hpp"

#include <thread>

namespace procpool::worker {

GateWait::GateWait(io::Loop& loop, Gate& gate, const ReadWatch& read_watch,
                   ReadWatch::Start start_survey, Ended ended)
    : gate_(gate),
      read_watch_(read_watch),
      start_survey_(std::move(start_survey)),
      ended_(std::move(ended)),
      look_soon_(loop,
                 [this] {
                     // Its reply has woken us, and we may have taken its core.
                     std::this_thread::yield();
                     take(Gate::Step::look);
                 }),
      look_later_(loop, [this] { take(Gate::Step::look); }) {}

void GateWait::begin(Duration patience) {
    cancel();
    gate_.begin_wait(io::now(), patience);
    take(Gate::Step::look);
}

void GateWait::cancel() {
    look_soon_.cancel();
    look_later_.cancel();
    surveying_ = {};
}

void GateWait::take(Gate::Step step) {
    if (step == Gate::Step::look) step = gate_.on_look(read_watch_.look(), io::now());
    if (step == Gate::Step::open || step == Gate::Step::refuse)
        return ended_(step == Gate::Step::open);
    if (step == Gate::Step::survey) {
        surveying_ = start_survey_(
            [this](const Survey& survey) { take(gate_.on_survey(survey, io::now())); });
        return;
    }
    const Duration delay = gate_.delay(io::now());
    delay == Duration() ? look_soon_.schedule_next_turn() : look_later_.set_after(delay);
}

}  // namespace procpool::worker
