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

    [[nodiscard]] Problem within(const std::string& context) const {
        return {context + ": " + message};
    }
};

// "what: " and the meaning of a system error.
inline Problem system_problem(const std::string& what, int error = errno) {
    return {what + ": " + std::generic_category().message(error)};
}

// A value, or the problem that kept it from being made.
template <class T> class [[nodiscard]] Result {
public:
    Result() = default;
    Result(T value) : state_(std::move(value)) {}
    Result(Problem problem) : state_(std::move(problem)) {}

    explicit operator bool() const { return state_.index() == 0; }
    T& operator*() { return std::get<0>(state_); }
    const T& operator*() const { return std::get<0>(state_); }
    T* operator->() { return &**this; }
    const T* operator->() const { return &**this; }
    [[nodiscard]] const Problem& problem() const { return std::get<1>(state_); }

private:
    std::variant<T, Problem> state_;
};

// Success, written `{}`, or a problem.
using Outcome = Result<std::monostate>;

}  // namespace procpool
