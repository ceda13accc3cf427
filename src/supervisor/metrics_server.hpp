#pragma once

#include <list>
#include <string>

#include "base/byte_queue.hpp"
#include "io/watch.hpp"

namespace procpool::supervisor {

// As much HTTP as a scrape needs: one GET on each connection.
class MetricsServer : Pinned {
public:
    static constexpr std::size_t most_scrapes = 8;  // A new one pushes out the oldest.
    static constexpr std::size_t longest_request = 8192;
    static constexpr Duration longest_scrape = 10s;

    MetricsServer(io::Loop& loop, std::function<std::string()> render);
    void add(Fd client);

private:
    struct Scrape {
        Scrape(MetricsServer& server, Fd client);
        io::Watch socket;
        io::Timer deadline;
        std::string request;
        ByteQueue response;
    };

    void serve(Scrape& scrape);
    [[nodiscard]] std::string respond(std::string_view request) const;

    io::Loop& loop_;
    std::function<std::string()> render_;
    std::list<Scrape> scrapes_;
};

}  // namespace procpool::supervisor
