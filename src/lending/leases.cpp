#include "lending/leases.hpp"

#include "base/random.hpp"
#include "lending/checks.hpp"

namespace procpool::lending {

std::string Leases::open(Loan& granted, pool::ClientId owner) {
    std::string token = random_token();
    const auto ended = [this, owner, token](const std::optional<Failure>& untold_loss) {
        owners_.erase({owner, token});
        graveyard_.bury(std::move(leases_.extract(token).mapped()));
        if (untold_loss) remember(token, *untold_loss);
    };
    owners_.emplace(owner, token);
    leases_.emplace(token, std::make_unique<OpenLease>(granted, budget_, ended));
    return token;
}

void Leases::send(const std::string& token, Send& send) {
    if (const auto found = leases_.find(token); found != leases_.end()) {
        return found->second->send(send);
    }
    const auto loss = losses_.extract(token);
    send.withdraw(loss ? loss.mapped() : OpenLease::no_lease());
}

bool Leases::checkin(const std::string& token, bool failed, OpenLease::CheckedIn done) {
    if (const auto found = leases_.find(token); found != leases_.end()) {
        return found->second->checkin(failed, std::move(done));
    }
    losses_.erase(token);
    done(false);
    return true;
}

void Leases::owner_left(pool::ClientId owner) {
    // Looked up afresh each time, since ending one lease can end others.
    for (auto owned = owners_.lower_bound({owner, ""});
         owned != owners_.end() && owned->first == owner;
         owned = owners_.lower_bound({owner, ""})) {
        leases_.at(owners_.extract(owned).value().second)->orphan();
    }
}

void Leases::remember(const std::string& token, const Failure& failure) {
    losses_.emplace(token, failure);
    loss_order_.push_back(token);
    if (loss_order_.size() <= most_remembered) return;
    losses_.erase(loss_order_.front());
    loss_order_.pop_front();
}

void LeaseRequest::start() {
    const Outcome lendable = check_lendable(loan_.pool().settings());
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
    sink_.on_lease(leases_.open(loan_, checkout_.client), worker);
}

}  // namespace procpool::lending
