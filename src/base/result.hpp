#pragma once

#include <string>
#include <system_error>
#include <utility>
#include <variant>

#include <cerrno>

namespace procpool {

// An expected failure, in words for the user.
struct Problem {
    std::string message;
    std::string output{};  // The end of what a worker wrote to stderr, if that may explain it.

    [[nodiscard]] Problem within(const std::string& context) const {
        return {context + ": " + message, output};
    }
};

// "what: " and the meaning of a system error.
inline Problem system_problem(const std::string& what, int error = errno) {
    return {what + ": " + std::generic_category().message(error)};
}

// A value, or the problem that kept it from being made.
template <class T, class Why = Problem> class [[nodiscard]] Result {
public:
    Result() = default;
    Result(T value) : state_(std::move(value)) {}
    Result(Why problem) : state_(std::move(problem)) {}

    explicit operator bool() const { return state_.index() == 0; }
    T& operator*() { return std::get<0>(state_); }
    const T& operator*() const { return std::get<0>(state_); }
    T* operator->() { return &**this; }
    const T* operator->() const { return &**this; }
    [[nodiscard]] const Why& problem() const { return std::get<1>(state_); }

private:
    std::variant<T, Why> state_;
};

// Success, written `{}`, or a problem.
using Outcome = Result<std::monostate>;

}  // namespace procpool
