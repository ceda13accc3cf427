// The C++ example as release 1.0.0 had it. It must go on working unchanged.
#include <iostream>
#include <procpool/client.hpp>

int main() try {
    procpool::Client client;

    std::cout << "call: " << client.call("default", "hello") << '\n';

    {
        // Both requests go to one worker, which is checked in at the end of the scope.
        procpool::Lease lease = client.checkout("default");
        std::cout << "lease: " << lease.send("one") << '\n';
        std::cout << "lease: " << lease.send("two") << '\n';
    }

    // If the function throws, the worker is replaced.
    const std::string joined = client.transaction("default", [](procpool::Lease& lease) {
        const std::string first = lease.send("three");
        return lease.send(first + " four");
    });
    std::cout << "transaction: " << joined << '\n';

    try {
        client.call("default", "two\nlines");
    } catch (const procpool::Error& error) {
        if (error.code() != procpool::Code::bad_request) throw;
        std::cout << "refused: " << procpool::name(error.code()) << '\n';
    }
} catch (const procpool::Error& error) {
    std::cerr << error.what() << (error.retry_is_safe() ? " (safe to try again)\n" : "\n");
    return 1;
}
