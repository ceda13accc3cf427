#pragma once

#include "resp/inbox.hpp"
#include "resp/outbox.hpp"

namespace procpool::resp {

// Frees some of what is held for a client: the largest part if it can, and else another. False if
// only closing the connection would help.
bool shed(const lending::Account& account, Inbox& inbox, Outbox& outbox);

}  // namespace procpool::resp
