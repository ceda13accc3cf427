#include "lending/parcel.hpp"

#include "config/function.hpp"
#include "lending/checks.hpp"

namespace procpool::lending {

Parcel::Parcel(Account& account, std::string request, About&& about)
    : request_(std::move(request)),
      trace_{.id = about.id.empty() ? fresh_id() : std::move(about.id), .asked = io::now()} {
    if (!about.parameters.list().empty() || !about.headers.empty() || about.form) {
        extras_ = std::make_unique<Extras>(Extras{std::move(about)});
    }
    charge_to(account);
}

Outcome Parcel::check(const config::PoolSettings& settings) const {
    if (auto fits = check_request(settings, request_); !fits) return fits;
    return !extras_ || settings.framing.tagged() ? Outcome{} : extras_->about.check_plain();
}

Outcome Parcel::send(Loan& loan, worker::Request terms) {
    const worker::Worker& worker = loan.worker();
    const pid_t pid = worker.pid();
    charge_ = {};
    Outcome sent = fill(terms, worker);
    if (sent) sent = loan.send(std::move(terms));
    if (sent) {
        trace_.pid = pid;
        trace_.sent = io::now();
    } else {
        clear();
    }
    return sent;
}

Outcome Parcel::fill(worker::Request& request, const worker::Worker& worker) {
    request.id = trace_.id;
    request.bytes = std::exchange(request_, {});
    if (!worker.takes_parameters()) return extras_ ? extras_->about.check_plain() : Outcome{};
    if (!extras_) extras_ = std::make_unique<Extras>();
    About& about = extras_->about;
    about.id = trace_.id;
    auto json = about.to_json(config::known_parameters(worker.settings()));
    if (!json) return json.problem();
    request.about = std::move(*json);
    if (about.form) {
        const Form& form = **about.form;
        extras_->before_file = request.bytes.substr(0, form.file_start);
        extras_->after_file = request.bytes.substr(form.file_start + form.file_size);
        request.bytes.resize(form.file_start + form.file_size);
        request.bytes.erase(0, form.file_start);
    }
    return {};
}

void Parcel::take_back(Account& account, std::string bytes) {
    request_ = std::move(bytes);
    if (extras_) {
        request_.insert(0, std::exchange(extras_->before_file, {}));
        request_.append(std::exchange(extras_->after_file, {}));
    }
    trace_.pid = 0;
    trace_.sent.reset();
    charge_to(account);
}

void Parcel::charge_to(Account& account) {
    const std::size_t extra = extras_ ? extras_->about.held() : 0;
    charge_ = Charge(account, request_.size() + trace_.id.size() + extra + Payload::overhead);
}

void Parcel::clear() {
    std::string().swap(request_);  // An assignment could leave it its memory.
    extras_.reset();
    charge_ = {};
}

}  // namespace procpool::lending
