#pragma once

#include <stdexcept>
#include <string>

namespace procpool {

// Ends a command with a message and an exit status. The supervisor catches it at its source.
class Fatal : public std::runtime_error {
public:
    Fatal(int status, const std::string& message) : runtime_error(message), status_(status) {}
    [[nodiscard]] int status() const { return status_; }

private:
    int status_;
};

}  // namespace procpool
