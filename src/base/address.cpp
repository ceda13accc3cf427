#include "base/address.hpp"

#include <fmt/format.h>
#include <netdb.h>

#include <array>
#include <cstring>
#include <memory>

#include "base/socket_path.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

namespace procpool {

Address::Address(const void* address, socklen_t size) : size_(size) {
    std::memcpy(&storage_, address, size);
    if (family() == AF_UNIX) {
        text_ = reinterpret_cast<const sockaddr_un*>(&storage_)->sun_path;
        return;
    }
    std::array<char, NI_MAXHOST> host{};
    std::array<char, NI_MAXSERV> port{};
    ::getnameinfo(data(), size, host.data(), host.size(), port.data(), port.size(),
                  NI_NUMERICHOST | NI_NUMERICSERV);
    text_ = family() == AF_INET6 ? fmt::format("[{}]:{}", host.data(), port.data())
                                 : fmt::format("{}:{}", host.data(), port.data());
}

Result<Address> Address::from_path(const std::string& path) {
    const auto address = unix_address(path);
    if (!address) return address.problem();
    return Address(&*address, sizeof *address);
}

Result<Address> Address::from_port(const std::string& text) {
    const std::size_t colon = text.rfind(':');
    std::string host = colon == std::string::npos ? "127.0.0.1" : text.substr(0, colon);
    if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
    const std::string port = text.substr(colon + 1);
    if (const auto number = parse_count(port, 0, 65535); !number) {
        return number.problem().within("the port");
    }
    addrinfo hints{};
    hints.ai_socktype = SOCK_STREAM;
    addrinfo* found = nullptr;
    if (const int error = ::getaddrinfo(host.c_str(), port.c_str(), &hints, &found); error != 0) {
        return Problem{fmt::format("cannot find host {}: {}", quote(host), ::gai_strerror(error))};
    }
    const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, ::freeaddrinfo);
    return Address(found->ai_addr, found->ai_addrlen);
}

Result<Address> Address::parse(const std::string& text) {
    const std::string last = text.substr(text.rfind(':') + 1);
    const bool numeric = !last.empty() && last.find_first_not_of("0123456789") == std::string::npos;
    return numeric && !contains(text, "/") ? from_port(text) : from_path(text);
}

Result<Address> Address::of_socket(int fd) {
    sockaddr_storage storage{};
    socklen_t size = sizeof storage;
    if (::getsockname(fd, reinterpret_cast<sockaddr*>(&storage), &size) != 0) {
        return system_problem(fmt::format("descriptor {}", fd));
    }
    return Address(&storage, size);
}

bool Address::is_loopback_port() const {
    return family() != AF_UNIX && (text_.starts_with("127.") || text_.starts_with("[::1]") ||
                                   text_.starts_with("[::ffff:127."));
}

std::string Address::port() const {
    return family() == AF_UNIX ? "" : text_.substr(text_.rfind(':') + 1);
}

}  // namespace procpool
