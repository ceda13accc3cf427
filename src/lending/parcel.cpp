#include "lending/parcel.hpp"

#include "config/function.hpp"
#include "lending/checks.hpp"

namespace procpool::lending {

Parcel::Parcel(Account& account, std::string request, About about)
    : request_(std::move(request)), about_(std::move(about)) {
    if (about_.id.empty()) about_.id = fresh_id();
    trace_ = {.id = about_.id, .asked = io::now()};
    charge_to(account);
}

Outcome Parcel::check(const config::PoolSettings& settings) const {
    if (auto fits = check_request(settings, request_); !fits) return fits;
    return settings.framing.tagged() ? Outcome{} : about_.check_plain();
}

Outcome Parcel::send(Loan& loan, worker::Request terms) {
    const auto* worker = dynamic_cast<const worker::StdioWorker*>(&loan.worker());
    const pid_t pid = loan.worker().pid();
    charge_ = {};
    Outcome sent = fill(terms, worker != nullptr && worker->takes_parameters(),
                        config::known_parameters(loan.worker().settings()));
    if (sent) sent = loan.send(std::move(terms));
    if (sent) {
        trace_.pid = pid;
        trace_.sent = io::now();
    } else {
        clear();
    }
    return sent;
}

Outcome Parcel::fill(worker::Request& request, bool takes_parameters,
                     std::span<const std::string_view> known) {
    request.id = about_.id;
    request.bytes = std::exchange(request_, {});
    if (!takes_parameters) return about_.check_plain();
    auto json = about_.to_json(known);
    if (!json) return json.problem();
    request.about = std::move(*json);
    if (about_.form) {
        const Form& form = **about_.form;
        before_file_ = request.bytes.substr(0, form.file_start);
        after_file_ = request.bytes.substr(form.file_start + form.file_size);
        request.bytes.resize(form.file_start + form.file_size);
        request.bytes.erase(0, form.file_start);
    }
    return {};
}

void Parcel::take_back(Account& account, std::string bytes) {
    request_ = std::move(bytes);
    request_.insert(0, std::exchange(before_file_, {})).append(std::exchange(after_file_, {}));
    trace_.pid = 0;
    trace_.sent.reset();
    charge_to(account);
}

void Parcel::charge_to(Account& account) {
    charge_ = Charge(account, request_.size() + about_.held() + Payload::overhead);
}

void Parcel::clear() {
    // An assignment alone could leave each string its memory.
    Parcel emptied = std::exchange(*this, {});
    trace_ = std::move(emptied.trace_);
}

}  // namespace procpool::lending
