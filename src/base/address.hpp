#pragma once

#include <sys/socket.h>

#include <string>

#include "base/result.hpp"

namespace procpool {

// Where a stream socket listens: a Unix path, or an IP address and port.
class Address {
public:
    Address() = default;

    static Result<Address> from_path(const std::string& path);
    // `[HOST:]PORT`, with an IPv6 host in brackets. A bare port is on loopback.
    static Result<Address> from_port(const std::string& text);
    // Either of them. Text with a slash, or that does not end in a port, is a path.
    static Result<Address> parse(const std::string& text);
    // The address that a socket is bound to.
    static Result<Address> of_socket(int fd);

    explicit operator bool() const { return size_ != 0; }
    [[nodiscard]] int family() const { return storage_.ss_family; }
    [[nodiscard]] const sockaddr* data() const {
        return reinterpret_cast<const sockaddr*>(&storage_);
    }
    [[nodiscard]] socklen_t size() const { return size_; }
    // The path, or `host:port` in numbers.
    [[nodiscard]] const std::string& text() const { return text_; }
    // Empty for a path.
    [[nodiscard]] std::string port() const;
    [[nodiscard]] bool is_loopback_port() const;

private:
    Address(const void* address, socklen_t size);

    sockaddr_storage storage_{};
    socklen_t size_ = 0;
    std::string text_;
};

}  // namespace procpool
