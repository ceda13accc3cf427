#include "supervisor/listeners.hpp"

#include <algorithm>

namespace procpool::supervisor {

Outcome Listeners::open(const Address& address, Accepted accepted,
                        std::optional<io::Access> access) {
    if (!address || is_open(address.text())) return {};
    auto listener = std::make_unique<io::Listener>(loop_, std::move(accepted));
    if (Fd passed = take_inherited(address)) {
        listener->adopt(std::move(passed));
    } else if (auto opened = listener->open(address, access.value_or(access_)); !opened) {
        return Problem{opened.problem().message + about_inherited_port(address)};
    }
    open_.emplace(address.text(), std::move(listener));
    return {};
}

Fd Listeners::take_inherited(const Address& address) {
    auto found = inherited_.find(address.text());
    if (found == inherited_.end()) {
        found = std::ranges::find_if(inherited_, [&](const auto& entry) {
            return systemd::stands_for(entry.first, address);
        });
    }
    return found == inherited_.end() ? Fd() : std::move(inherited_.extract(found).mapped());
}

std::string Listeners::about_inherited_port(const Address& address) const {
    for (const auto& [passed, socket] : inherited_) {
        if (!passed.ends_with(":" + address.port())) continue;
        return "; systemd passed a socket on " + passed +
               ", so give that address, or change ListenStream=";
    }
    return {};
}

void Listeners::close(const std::string& address) {
    const auto found = open_.extract(address);
    if (!found) return;
    if (Fd adopted = found.mapped()->give_back()) inherited_.emplace(address, std::move(adopted));
}

Outcome Listeners::check_all_taken() const {
    if (inherited_.empty()) return {};
    return Problem{"systemd passed a socket on " + inherited_.begin()->first +
                   ", which is not the --socket, a --gateway, --http or --metrics-listen"};
}

}  // namespace procpool::supervisor
