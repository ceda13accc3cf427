#include "worker/preload/control_socket.hpp"

#include <fmt/format.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstring>
#include <sstream>

#include "io/transfer.hpp"
#include "sandbox/policy.hpp"

namespace procpool::worker {
namespace {

constexpr int messages_in_a_turn = 64;

Outcome send_with_descriptors(int socket, iovec body, const std::vector<int>& descriptors) {
    alignas(cmsghdr) std::array<char, CMSG_SPACE(shim::most_enclosures * sizeof(int))> control{};
    const std::size_t size = descriptors.size() * sizeof(int);
    msghdr message{};
    message.msg_iov = &body;
    message.msg_iovlen = 1;
    message.msg_control = control.data();
    message.msg_controllen = CMSG_SPACE(size);
    cmsghdr* header = CMSG_FIRSTHDR(&message);
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    header->cmsg_len = CMSG_LEN(size);
    std::memcpy(CMSG_DATA(header), descriptors.data(), size);
    if (::sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL) > 0) return {};
    return system_problem("cannot ask the template for a fork");
}

}  // namespace

ControlSocket::ControlSocket(io::Loop& loop, Callbacks callbacks)
    : callbacks_(std::move(callbacks)), socket_(loop, [this](io::Readiness) { read(); }) {}

Result<Fd> ControlSocket::open(bool for_runner) {
    std::array<int, 2> ends{};
    if (::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) {
        return system_problem("cannot make a socket for the template");
    }
    socket_.open(Fd(ends[1]));
    socket_.want({.read = true});
    Fd theirs(ends[0]);
    if (for_runner && ::send(socket_.fd(), &shim::runner_notice, 1, MSG_NOSIGNAL) != 1) {
        return system_problem("cannot write to the template's socket");
    }
    return theirs;
}

void ControlSocket::read() {
    for (int count = 0; count < messages_in_a_turn && socket_; ++count) {
        const io::Chunk message(socket_.fd(), shim::longest_message);
        if (message.ended) {
            close();
            callbacks_.closed();
        }
        if (message.count == 0) return;
        take(static_cast<shim::Message>(message.bytes()[0]), message.bytes().substr(1));
    }
}

void ControlSocket::take(shim::Message kind, std::string_view fields) {
    if (kind == shim::Message::missed) return callbacks_.missed();
    if (kind == shim::Message::frozen) {
        std::istringstream(std::string(fields)) >> description_.pid >> description_.renewed_threads;
        return callbacks_.frozen(std::exchange(description_, {}));
    }
    auto file = kind == shim::Message::descriptor ? OpenFile::parse(fields) : std::nullopt;
    if (!file) {
        return callbacks_.frozen(Problem{
            fmt::format("wrote to descriptor {}, which --preload needs", shim::control_fd)});
    }
    if (description_.files.size() == Description::most_files) {
        return callbacks_.frozen(
            Problem{fmt::format("has more than {} descriptors", Description::most_files)});
    }
    description_.files.push_back(std::move(*file));
}

Outcome ControlSocket::order(const Belongings& own, const std::vector<shim::Change>& changes,
                             const std::vector<shim::Mapping>& mappings,
                             const std::vector<int>& enclosures) {
    shim::Order order;
    for (const auto& [path, text] : {std::pair(&order.temp_directory, own.temp_directory),
                                     {&order.home, own.home},
                                     {&order.directory, own.directory},
                                     {&order.template_directory, own.template_directory}}) {
        *path = {};
        text.copy(path->data(), path->size() - 1);
    }
    order.mapping_count = mappings.size();
    order.mappings = {};
    std::ranges::copy(mappings, order.mappings.begin());
    if (own.filter != nullptr) order.filter = *own.filter;
    order.own_files = {};
    static_assert(order.own_files.size() == sandbox::own_process_files.size());
    for (std::size_t i = 0; i < order.own_files.size(); ++i) {
        std::string_view(sandbox::own_process_files[i])
            .copy(order.own_files[i].data(), order.own_files[i].size() - 1);
    }
    std::ranges::copy(changes, order.changes.begin());
    const std::size_t size = offsetof(shim::Order, changes) + std::span(changes).size_bytes();
    return send_with_descriptors(socket_.fd(), {&order, size}, enclosures);
}

}  // namespace procpool::worker
