#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace procpool::worker {

// The bytes that are still to be written to a worker. Places count from the first that ever was.
class Outgoing {
public:
    void add(std::string_view bytes);
    // The same, but large bytes are not copied: they must stay until written or dropped.
    void lend(std::string_view bytes);
    void drop();

    // The next bytes, in at most so many pieces.
    std::span<const std::string_view> next(std::size_t most);
    void wrote(std::size_t count);

    [[nodiscard]] std::uint64_t written() const { return written_; }
    [[nodiscard]] std::uint64_t end() const { return end_; }
    [[nodiscard]] bool empty() const { return written_ == end_; }

private:
    // Bytes that were copied, and then those that were lent.
    struct Run {
        std::string copied{};
        std::string_view lent{};
    };

    std::deque<Run> runs_{Run()};  // The last is kept, with its capacity.
    std::size_t used_ = 0;         // Of the first.
    std::vector<std::string_view> pieces_;
    std::uint64_t written_ = 0;
    std::uint64_t end_ = 0;
};

}  // namespace procpool::worker
