#include "resp/shedding.hpp"

namespace procpool::resp {

bool shed(const lending::Account& account, Inbox& inbox, Outbox& outbox) {
    using lending::Budget;
    const auto requests = [&] { return account.held() - inbox.bytes() - outbox.bytes(); };
    const auto refuse_partial = [&] { return inbox.refuse_partial(Budget::refusal()); };
    const auto refuse_requests = [&] {
        const std::size_t before = requests();
        if (before == 0) return false;
        outbox.withdraw(Budget::refusal(), PendingCommand::Awaits::worker);
        outbox.withdraw(Budget::refusal(), PendingCommand::Awaits::lease);
        return requests() < before;
    };
    const auto drop_replies = [&] { return outbox.drop_large_replies(Budget::lost_reply()); };

    if (outbox.bytes() > std::max(requests(), inbox.partial_bytes())) {
        return drop_replies() || refuse_requests() || refuse_partial();
    }
    if (inbox.partial_bytes() >= requests()) return refuse_partial() || refuse_requests();
    return refuse_requests() || refuse_partial();
}

}  // namespace procpool::resp
