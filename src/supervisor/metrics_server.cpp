#include "supervisor/metrics_server.hpp"

#include <fmt/format.h>

#include "base/text.hpp"
#include "io/transfer.hpp"

namespace procpool::supervisor {
namespace {

std::string response(std::string_view status, std::string_view body) {
    return fmt::format(
        "HTTP/1.1 {}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
        "Content-Length: {}\r\nConnection: close\r\n\r\n{}",
        status, body.size(), body);
}

}  // namespace

MetricsServer::Scrape::Scrape(MetricsServer& server, Fd client)
    : socket(server.loop_, [this, &server](io::Readiness) { server.serve(*this); }),
      deadline(server.loop_, [this] { socket.close(); }) {
    socket.open(std::move(client));
    socket.want({.read = true});
    deadline.set_after(longest_scrape);
}

MetricsServer::MetricsServer(io::Loop& loop, std::function<std::string()> render)
    : loop_(loop), render_(std::move(render)) {}

void MetricsServer::add(Fd client) {
    scrapes_.remove_if([](const Scrape& scrape) { return !scrape.socket; });
    if (scrapes_.size() == most_scrapes) scrapes_.pop_front();
    scrapes_.emplace_back(*this, std::move(client));
}

void MetricsServer::serve(Scrape& scrape) {
    if (scrape.response.empty()) {
        const io::Chunk chunk(scrape.socket.fd());
        scrape.request += chunk.bytes();
        scrape.response.append(respond(scrape.request));
        if (scrape.response.empty() && !chunk.ended) return;
    }
    const io::Transfer transfer = io::write_some(scrape.socket.fd(), scrape.response.view());
    scrape.response.consume(transfer.count);
    if (!transfer.ended && !scrape.response.empty()) return scrape.socket.want({.write = true});
    scrape.socket.close();
    scrape.deadline.cancel();
}

// Empty until the request is complete.
std::string MetricsServer::respond(std::string_view request) const {
    if (request.size() > longest_request) return response("431 Too Large", "");
    if (!contains(request, "\n\r\n") && !contains(request, "\n\n")) return "";
    if (!request.starts_with("GET ")) return response("405 Method Not Allowed", "Use GET.\n");
    request.remove_prefix(4);
    const std::string_view path = request.substr(0, request.find_first_of(" ?"));
    if (path != "/metrics" && path != "/") return response("404 Not Found", "Try /metrics.\n");
    return response("200 OK", render_());
}

}  // namespace procpool::supervisor
