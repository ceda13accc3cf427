#include "worker/speaking/outgoing.hpp"

#include <algorithm>

#include "base/units.hpp"

namespace procpool::worker {
namespace {

constexpr std::size_t largest_copy = 2 * kibibyte;
// A run is freed only when all of it is written, so it must end even if more keeps coming.
constexpr std::size_t longest_run = 32 * kibibyte;

}  // namespace

void Outgoing::add(std::string_view bytes) {
    if (runs_.back().copied.size() > longest_run) runs_.emplace_back();
    runs_.back().copied += bytes;
    end_ += bytes.size();
}

void Outgoing::lend(std::string_view bytes) {
    if (bytes.size() <= largest_copy) return add(bytes);
    runs_.back().lent = bytes;
    runs_.emplace_back();
    end_ += bytes.size();
}

void Outgoing::drop() {
    runs_.assign(1, {});
    used_ = 0;
    end_ = written_;
}

std::span<const std::string_view> Outgoing::next(std::size_t most) {
    pieces_.clear();
    std::size_t skip = used_;
    for (const Run& run : runs_) {
        for (const std::string_view piece : {std::string_view(run.copied), run.lent}) {
            if (piece.size() > skip) pieces_.push_back(piece.substr(skip));
            skip -= std::min(skip, piece.size());
            if (pieces_.size() == most) return pieces_;
        }
    }
    return pieces_;
}

void Outgoing::wrote(std::size_t count) {
    written_ += count;
    used_ += count;
    const auto size_of = [](const Run& run) { return run.copied.size() + run.lent.size(); };
    for (; runs_.size() > 1 && used_ >= size_of(runs_.front()); runs_.pop_front()) {
        used_ -= size_of(runs_.front());
    }
    if (!empty()) return;
    runs_.front().copied.clear();
    used_ = 0;
}

}  // namespace procpool::worker
