#pragma once

#include "lending/about.hpp"
#include "lending/budget.hpp"
#include "lending/loan.hpp"

namespace procpool::lending {

// A request and what comes with it, on the way to a worker. It is charged whenever it waits.
class Parcel {
public:
    Parcel() = default;
    Parcel(Account& account, std::string request, About&& about = {});

    // What no worker of such a pool could take is refused without a wait.
    [[nodiscard]] Outcome check(const config::PoolSettings& settings) const;
    // Gives the loan's worker as much as that takes, under the `terms`. After a problem, the parcel
    // is empty.
    Outcome send(Loan& loan, worker::Request terms);
    // With the bytes that the worker never read. The next may take parameters, or not.
    void take_back(Account& account, std::string bytes);
    // While it waits.
    void charge_to(Account& account);
    // Frees all but the trace.
    void clear();

    [[nodiscard]] std::string_view request() const { return request_; }
    // What it is charged.
    [[nodiscard]] std::size_t held() const { return charge_.bytes(); }
    [[nodiscard]] const Trace& trace() const { return trace_; }

private:
    // Apart, since most calls have none, and thousands of calls should fit in the caches.
    struct Extras {
        About about;
        // The rest of a form, while a worker has its file.
        std::string before_file{};
        std::string after_file{};
    };

    Outcome fill(worker::Request& request, const worker::Worker& worker);

    std::string request_;
    std::unique_ptr<Extras> extras_;
    Charge charge_;
    Trace trace_;
};

}  // namespace procpool::lending
