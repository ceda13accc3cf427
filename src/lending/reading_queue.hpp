#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "io/background.hpp"

namespace procpool::lending {

// The callbacks that wait for a gauge's next reading.
class ReadingQueue {
public:
    // Dropping the job takes the callback out again.
    [[nodiscard]] io::Background::Job add(io::Callback callback) {
        auto job = std::make_shared<io::Callback>(std::move(callback));
        std::erase_if(callbacks_, [](const auto& each) { return each.expired(); });
        callbacks_.push_back(job);
        return job;
    }

    void call_all() const {
        for (const auto& each : callbacks_) {
            if (const auto callback = each.lock()) (*callback)();
        }
    }

    [[nodiscard]] bool empty() const { return callbacks_.empty(); }

private:
    std::vector<std::weak_ptr<io::Callback>> callbacks_;
};

}  // namespace procpool::lending
