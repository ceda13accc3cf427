#include "supervisor/listeners.hpp"

namespace procpool::supervisor {

Outcome Listeners::open(const Address& address, Accepted accepted,
                        std::optional<io::Access> access) {
    if (!address || is_open(address.text())) return {};
    auto listener = std::make_unique<io::Listener>(loop_, std::move(accepted));
    if (auto passed = inherited_.extract(address.text())) {
        listener->adopt(std::move(passed.mapped()));
    } else if (auto opened = listener->open(address, access.value_or(access_)); !opened) {
        return opened;
    }
    open_.emplace(address.text(), std::move(listener));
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
