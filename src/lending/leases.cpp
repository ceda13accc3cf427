#include "lending/leases.hpp"

#include "base/random.hpp"
#include "lending/checks.hpp"

namespace procpool::lending {

void Leases::open(const LeaseKey& key, Loan& granted, pool::ClientId owner,
                  std::optional<Duration> idle) {
    const auto ended = [this, owner, key](const std::optional<Failure>& untold_loss) {
        owners_.erase({owner, key});
        graveyard_.bury(std::move(leases_.extract(key).mapped()));
        if (untold_loss) remember(key, *untold_loss);
    };
    if (!idle) owners_.emplace(owner, key);
    leases_.emplace(
        key, std::make_unique<OpenLease>(loop_, granted, budget_, owner, key.caller, idle, ended));
}

void Leases::send(const LeaseKey& key, Send& send) {
    const auto found = leases_.find(key);
    found != leases_.end() ? found->second->send(send) : send.withdraw(take_loss(key));
}

bool Leases::checkin(const LeaseKey& key, bool failed, OpenLease::CheckedIn done) {
    if (const auto found = leases_.find(key); found != leases_.end()) {
        return found->second->checkin(failed, std::move(done));
    }
    losses_.erase(key);
    done(false);
    return true;
}

void Leases::owner_left(pool::ClientId owner) {
    // Looked up afresh each time, since ending one lease can end others.
    for (auto owned = owners_.lower_bound({owner, {}});
         owned != owners_.end() && owned->first == owner;
         owned = owners_.lower_bound({owner, {}})) {
        leases_.at(owners_.extract(owned).value().second)->orphan();
    }
}

void Leases::end_stopped() {
    // One that ends leaves the map, but lives until the end of the turn.
    std::vector<OpenLease*> all;
    all.reserve(leases_.size());
    for (const auto& entry : leases_) all.push_back(entry.second.get());
    for (OpenLease* lease : all) lease->end_if_stopping();
}

Result<std::shared_ptr<const LeaseTerms>, Failure> Leases::terms(const LeaseKey& key) {
    const auto found = leases_.find(key);
    if (found != leases_.end() && found->second->terms()) return found->second->terms();
    Failure loss = take_loss(key);
    return loss.code == Code::no_lease ? loss : OpenLease::no_lease();
}

void Leases::remember(const LeaseKey& key, const Failure& failure) {
    losses_.emplace(key, failure);
    loss_order_.push_back(key);
    if (loss_order_.size() <= most_remembered) return;
    losses_.erase(loss_order_.front());
    loss_order_.pop_front();
}

Failure Leases::take_loss(const LeaseKey& key) {
    const auto loss = losses_.extract(key);
    return loss ? loss.mapped() : OpenLease::no_lease();
}

void LeaseRequest::start() {
    Outcome lendable = check_lendable(loan_.pool().settings());
    if (lendable && kept_ && !idle_) {
        lendable = Problem{"pool " + loan_.pool().name() +
                           " keeps no leases; give it --lease-idle, such as --lease-idle 10m"};
    }
    checkout_.use = pool::Use::lease;
    if (lendable) return loan_.checkout(checkout_);
    loan_.close();
    sink_.on_failure({Code::bad_request, lendable.problem().message});
}

void LeaseRequest::on_grant() {
    worker::Worker& worker = loan_.worker();
    if (!worker.reachable()) {
        loan_.give_up(Reason::closed_stream);
        return loan_.retry();
    }
    loan_.member().make_room();
    const LeaseKey key{random_token(), caller_};
    leases_.open(key, loan_, checkout_.client, idle_);
    sink_.on_lease(key.token, worker);
}

}  // namespace procpool::lending
