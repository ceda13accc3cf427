#include "server/borrower.hpp"

#include <utility>

#include "server/running_pool.hpp"

namespace procpool::server {

Outcome check_request(const config::PoolSettings& settings, std::string_view request) {
    if (!settings.worker_socket) return settings.framing.check(request);
    return Problem{"the workers of pool " + settings.name +
                   " are servers; connect to the address that CHECKOUT gives, or to the gateway"};
}

Borrower::~Borrower() {
    leave_queue();
    if (holding()) retire(Reason::holder_died);
}

void Borrower::checkout(const pool::Checkout& request) {
    request_ = request;
    asked_at_ = io::now();
    pool_->checkout(*this, asked_at_);
}

void Borrower::move_to_another_worker(const Error& loss) {
    // Workers that die together, or wear out together, may be met one after another. But if even
    // new ones die before they read, moving on would never end.
    if (request_.again && worker_is_untried_) {
        pool_->stats().count(Code::unavailable);
        const std::string_view story = loss.what();
        return on_refusal({Code::unavailable, "no worker lived to read the request:" +
                                                  std::string(story.substr(story.find(' ')))});
    }
    request_.again = true;
    pool_->checkout(*this, io::now());
}

void Borrower::leave_queue() {
    if (waiting()) pool_->cancel(std::exchange(ticket_, {}));
}

void Borrower::succeed(Borrower& other) {
    member_ = &other.let_go();
    member_->holder = this;
}

Outcome Borrower::send(std::string&& request, std::optional<Duration> timeout) {
    // A reload may have changed the framing since the request was first checked.
    auto fits = check_request(worker().settings(), request);
    if (fits) pool_->send(*member_, std::move(request), timeout);
    return fits;
}

void Borrower::hurry() {
    if (member_->stdio != nullptr) member_->stdio->abandon();
}

void Borrower::note_reply() { pool_->note_reply(*member_); }

void Borrower::checkin() { pool_->checkin(let_go()); }

void Borrower::retire(Reason reason) { pool_->retire(let_go(), reason); }

void Borrower::abandon() {
    hurry();
    let_go();
}

worker::Worker& Borrower::worker() const { return *member_->worker; }

Member& Borrower::let_go() {
    worker_is_untried_ = !worker().has_replied() && worker().started_at() > asked_at_;
    member_->holder = nullptr;
    return *std::exchange(member_, nullptr);
}

}  // namespace procpool::server
