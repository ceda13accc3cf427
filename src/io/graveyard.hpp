#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "io/loop.hpp"

namespace procpool::io {

// Destroys objects at the end of the turn, when none of their callbacks is running.
template <class T> class Graveyard {
public:
    explicit Graveyard(Loop& loop) : sweep_(loop, [this] { std::exchange(dead_, {}); }) {}

    void bury(std::unique_ptr<T> object) {
        dead_.push_back(std::move(object));
        sweep_.schedule();
    }

private:
    std::vector<std::unique_ptr<T>> dead_;
    Deferred sweep_;
};

}  // namespace procpool::io
