#include "lending/crew.hpp"

namespace procpool::lending {

Crew::Crew(worker::Host& host, RunningPool& pool, config::PoolSettings settings)
    : host_(host),
      pool_(pool),
      graveyard_(host.loop),
      on_removed_(std::make_shared<io::Callback>([this] {
          --unremoved_;
          queue_launch();
      })) {
    add_program({}, std::move(settings));
    adopt({});
}

void Crew::add_program(pool::Generation generation, config::PoolSettings settings) {
    programs_.emplace(generation, std::make_shared<worker::Program>(host_, std::move(settings)));
}

void Crew::forget_other_programs() {
    // Their workers keep them alive, but have no more need of their templates.
    for (const auto& [generation, program] : programs_) {
        if (program != current_) program->origin().wind_down();
    }
    std::erase_if(programs_, [this](const auto& entry) { return entry.second != current_; });
}

void Crew::wind_down() {
    for (const auto& [generation, program] : programs_) program->origin().wind_down();
}

void Crew::add(const pool::Start& start, bool urgent) {
    worker::Identity identity{programs_.at(start.generation), start.slot, start.index.value_or(0)};
    members_.emplace(start.worker,
                     std::make_unique<Member>(host_, pool_, start.worker, std::move(identity)));
    unlaunched_.push_back(start.worker);
    if (urgent && !std::exchange(urgent_, true)) place_ = {};
    queue_launch();
}

void Crew::remove(pool::WorkerId id) {
    auto member = std::move(members_.extract(id).mapped());
    ++unremoved_;
    member->worker->remove_directory([receiver = std::weak_ptr(on_removed_)] {
        if (const auto callback = receiver.lock()) (*callback)();
    });
    graveyard_.bury(std::move(member));
}

void Crew::queue_launch() {
    if (place_ || unlaunched_.empty()) return;
    place_ = host_.starts.join([this] { launch_one(); }, urgent_);
}

void Crew::launch_one() {
    place_ = {};
    if (unremoved_ >= most_unremoved) return;
    const auto found = members_.find(unlaunched_.front());
    unlaunched_.pop_front();
    urgent_ = urgent_ && !unlaunched_.empty();
    queue_launch();
    if (found != members_.end()) found->second->start();
}

Member* Crew::find(pid_t pid) const {
    for (const auto& [id, member] : members_) {
        if (member->worker->pid() == pid) return member.get();
    }
    return nullptr;
}

std::size_t Crew::holders() const {
    std::size_t count = 0;
    for (const auto& [id, member] : members_) {
        count += member->worker->answers_in_turn()
                     ? std::min<std::size_t>(member->holders.size(), 1)
                     : member->holders.size();
    }
    return count;
}

std::vector<pid_t> Crew::pids() const {
    std::vector<pid_t> all;
    for (const auto& [id, member] : members_) {
        if (member->worker->pid() != 0) all.push_back(member->worker->pid());
    }
    return all;
}

}  // namespace procpool::lending
