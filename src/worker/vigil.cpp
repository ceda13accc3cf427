#include "worker/vigil.hpp"

#include <thread>

namespace procpool::worker {

Vigil::Vigil(io::Loop& loop, Gate& gate, const Watcher& watcher, Survey survey, Ended ended)
    : gate_(gate),
      watcher_(watcher),
      survey_(std::move(survey)),
      ended_(std::move(ended)),
      look_soon_(loop,
                 [this] {
                     // Its reply has woken us, and we may have taken its core.
                     std::this_thread::yield();
                     take(Gate::Step::look);
                 }),
      look_later_(loop, [this] { take(Gate::Step::look); }) {}

void Vigil::begin(Duration patience) {
    cancel();
    gate_.begin_wait(io::now(), patience);
    take(Gate::Step::look);
}

void Vigil::cancel() {
    look_soon_.cancel();
    look_later_.cancel();
    surveying_ = {};
}

void Vigil::take(Gate::Step step) {
    if (step == Gate::Step::look) step = gate_.on_look(watcher_.look(), io::now());
    if (step == Gate::Step::open || step == Gate::Step::refuse)
        return ended_(step == Gate::Step::open);
    if (step == Gate::Step::survey) {
        surveying_ = survey_(
            [this](const Sighting& sighting) { take(gate_.on_survey(sighting, io::now())); });
        return;
    }
    const Duration delay = gate_.delay(io::now());
    delay == Duration() ? look_soon_.schedule_next_turn() : look_later_.set_after(delay);
}

}  // namespace procpool::worker
