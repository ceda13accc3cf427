// Interrupts the C++ client in the way that its argument names, and prints what comes after.
// The pool must have one worker, a puppet.
#include <pthread.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <functional>
#include <iostream>
#include <new>
#include <procpool/client.hpp>
#include <string>
#include <utility>

namespace {

// The allocation at which this has counted down to 0 fails.
long allocations_left = -1;

// The reply, or the code of the error.
std::string outcome_of(const std::function<std::string()>& action) {
    try {
        return action();
    } catch (const procpool::Error& error) {
        return std::string(procpool::name(error.code()));
    }
}

// Runs the action again and again, with each of its allocations in turn failing.
void starve(procpool::Client& client, const std::function<void()>& action) {
    for (long allowed = 0; allocations_left < 0; ++allowed) {
        try {
            allocations_left = allowed;
            action();
        } catch (const std::bad_alloc&) {
            // That is the interruption.
        }
        const long left = std::exchange(allocations_left, -1);
        std::cout << outcome_of([&] { return client.call("default", "mine"); }) << '\n';
        allocations_left = left;
    }
    allocations_left = -1;
}

// Runs the action in a thread, and cancels that once the worker has made the file `begun`.
void cancel(std::function<void()> action) {
    pthread_t thread{};
    const auto run = [](void* function) -> void* {
        (*static_cast<std::function<void()>*>(function))();
        return nullptr;
    };
    ::pthread_create(&thread, nullptr, run, &action);
    while (!std::filesystem::exists("begun")) ::usleep(1000);
    ::pthread_cancel(thread);
    ::pthread_join(thread, nullptr);
    std::filesystem::create_directory("cancelled");
}

}  // namespace

void* operator new(std::size_t size) {
    if (allocations_left >= 0 && allocations_left-- == 0) throw std::bad_alloc();
    return std::malloc(size);
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*size*/) noexcept { std::free(memory); }

int main(int argc, char** argv) {
    const std::string way = argc > 1 ? argv[1] : "";
    const std::string large(100'000, 'x');
    procpool::Client client;
    const auto print_call = [&](const char* request) {
        std::cout << outcome_of([&] { return client.call("default", request); }) << '\n';
    };

    if (way == "starved call") starve(client, [&] { client.call("default", large); });
    if (way == "starved lease") starve(client, [&] { client.checkout("default").send(large); });
    if (way == "cancelled call") {
        cancel([&] { client.call("default", "sh sh wait.sh"); });
        print_call("mine");
    }
    if (way == "cancelled send") {
        procpool::Lease lease = client.checkout("default");
        cancel([&] { lease.send("sh sh wait.sh"); });
        std::cout << outcome_of([&] { return lease.send("mine"); }) << '\n';
    }
    if (way == "cancelled transaction") {
        cancel([&] {
            client.transaction("default", [](procpool::Lease& lease) {
                lease.send("sh true");
                std::filesystem::create_directory("begun");
                ::pause();
            });
        });
        print_call("mine");
    }
    if (way == "cancelled checkin") {
        std::filesystem::create_directory("begun");
        cancel([&] {
            ::pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, nullptr);
            const procpool::Lease lease = procpool::Client().checkout("default");
            ::pthread_cancel(::pthread_self());
            ::pthread_setcancelstate(PTHREAD_CANCEL_ENABLE, nullptr);
        });
        print_call("mine");
    }
}
