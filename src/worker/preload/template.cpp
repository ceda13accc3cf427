#include "worker/preload/template.hpp"

#include <sys/socket.h>

#include <cstring>

#include "io/socket.hpp"
#include "worker/procfs.hpp"
#include "worker/streams.hpp"

namespace procpool::worker {
namespace {

// In the same order for a template and for each of its forks.
std::vector<int> streams_of(const Launch& launch) {
    std::vector<int> streams;
    for (const Fd* stream : {&launch.input, &launch.output, &launch.errors, &launch.listener,
                             &launch.requests, &launch.answers}) {
        if (*stream) streams.push_back(stream->get());
    }
    return streams;
}

Outcome write_ahead(const Fd& stream, std::string_view bytes) {
    if (bytes.empty()) return {};
    // The fork sets the flags anew.
    ::fcntl(stream.get(), F_SETFL, O_NONBLOCK);
    if (io::write_some(stream.get(), bytes).count == bytes.size()) return {};
    return Problem{"what the template printed as it loaded does not fit into a fork's stdout"};
}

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

Template::Template(Host& host, const config::PoolSettings& settings, Callbacks callbacks)
    : host_(host),
      settings_(settings),
      callbacks_(std::move(callbacks)),
      origin_(host, settings),
      process_(host, {.executed = [this] { look_later(); },
                      .gone = [this](const Exit& exit) { on_gone(exit); },
                      .survived = [] {}}),
      output_(host.loop, [this](io::Readiness) { read_output(); }),
      control_(host.loop, [this](io::Readiness) { on_answer(); }),
      diagnostics_(host.loop, *this),
      awaits_output_(settings.ready_output.has_value()),
      next_look_(host.loop, [this] { look(); }),
      start_timer_(host.loop, [this] { on_start_timeout(); }) {}

// ---- Start

Outcome Template::start() {
    started_at_ = io::now();
    const auto directory = host_.directories.make(settings_.user);
    if (!directory) return directory.problem();
    directory_.reset(new std::string(*directory), [&host = host_](const std::string* path) {
        host.directories.remove(*path);
        delete path;
    });

    Launch launch{.directory = *directory};
    if (auto made = make_streams(launch); !made) return made;
    for (const int stream : streams_of(launch)) streams_.push_back(FileId::of(stream));
    const Fd& work = launch.listener   ? launch.listener
                     : launch.requests ? launch.requests
                                       : launch.input;
    work_ = FileId::of(work.get());

    auto image = Launcher::load_shim();
    if (!image) return image.problem();
    launch.shim = std::move(*image);
    std::array<int, 2> ends{};
    if (::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) {
        return system_problem("cannot make a socket for the template");
    }
    launch.shim_control = Fd(ends[0]);
    control_.open(Fd(ends[1]));
    control_.want({.read = true});

    // Just ahead of the timers of the workers that wait for it, which could not say why.
    start_timer_.set(started_at_ + settings_.rules.start_timeout - 5ms);
    return process_.start(origin_, std::move(launch));
}

Outcome Template::make_streams(Launch& launch) {
    if (settings_.stderr_use != config::Stderr::merge) {
        auto errors = diagnostics_.open();
        if (!errors) return errors.problem();
        launch.errors = std::move(*errors);
    }
    if (settings_.worker_socket) return make_server_streams(launch);

    auto ends = make_stdio_streams(settings_, launch);
    if (!ends) return ends.problem();
    input_ = std::move(ends->input);
    output_.open(std::move(ends->output));
    output_.want({.read = true});
    return {};
}

Outcome Template::make_server_streams(Launch& launch) {
    auto input = make_server_input(settings_, launch);
    if (!input) return input.problem();
    input_ = std::move(*input);

    const auto address = private_address(launch);
    if (!address) return address.problem();
    auto listener = io::listen_on(*address, {});
    if (!listener) return listener.problem();
    ::unlink(address->text().c_str());  // So that nobody can connect.
    launch.set_listener(std::move(*listener));
    return {};
}

// ---- Output

std::size_t Template::read_output() {
    if (!output_) return 0;
    const io::Chunk chunk(output_.fd(), banner_.portion());
    if (chunk.ended) output_.close();
    if (!keeps_output()) {
        diagnostics_.remember(chunk.bytes());
        banner_.feed(chunk.bytes());
    } else if ((early_output_ += chunk.bytes()).size() > most_early_output) {
        output_.close();
        fail("printed more than 64k before it read, which is too much to repeat in each fork");
    }
    return chunk.count;
}

void Template::drain() {
    drain_stream(output_.fd(), [this] { return read_output(); });
    banner_.finish();
    diagnostics_.drain();
}

// Whether the template's output is the start of each fork's output, and not a banner.
bool Template::keeps_output() const {
    if (state_ == State::frozen) return false;
    if (settings_.framing.tagged()) return true;
    return !awaits_output_ && (settings_.one_shot() || (settings_.gateway && !settings_.probe));
}

void Template::on_lines(std::string_view lines) {
    host_.log.output(settings_.name, pid(), lines);
    if (!awaits_output_) return;
    protocol::LineSplitter().feed(lines, [this](std::string_view line) {
        awaits_output_ = awaits_output_ && !settings_.ready_output->matches(line);
    });
}

// ---- End

void Template::on_gone(const Exit& exit) {
    if (!exit.launch_failure.empty()) return end(exit);
    drain();
    fail(exit.describe() + (state_ == State::frozen ? "" : " before it could be forked"));
}

void Template::fail(const std::string& what_it_did, bool timed_out) {
    diagnostics_.drain();
    end({.launch_failure = "the template " + what_it_did,
         .timed_out = timed_out,
         .output = diagnostics_.tail()});
}

void Template::end(Exit exit) {
    if (state_ == State::ended) return;
    kill();
    callbacks_.ended(std::move(exit));
}

// Never with SIGTERM: what the program does at its exit is for its workers to do.
void Template::kill() {
    state_ = State::ended;
    next_look_.cancel();
    start_timer_.cancel();
    inspection_ = {};
    control_.close();
    process_.kill();
}

// ---- Forks

bool Template::can_fork() const {
    return state_ == State::frozen && control_ && !process_.exited() && !is_dying(pid());
}

Result<Fd> Template::fork(const Launch& launch, int kill_pipe_reader, int kill_pipe_writer) {
    const auto written =
        write_ahead(launch.answers ? launch.answers : launch.output, early_output_);
    if (!written) return written.problem();
    auto report = make_pipe();
    if (!report) return report.problem();

    std::vector<int> enclosures = streams_of(launch);
    enclosures.insert(enclosures.begin(),
                      {report->writer.get(), kill_pipe_reader, kill_pipe_writer});
    shim::Order order;
    order.temp_directory = {};
    if (!settings_.env.contains("TMPDIR")) {
        launch.directory.copy(order.temp_directory.data(), order.temp_directory.size() - 1);
    }
    std::ranges::copy(changes_, order.changes.begin());
    const std::size_t size = offsetof(shim::Order, changes) + std::span(changes_).size_bytes();
    const auto sent = send_with_descriptors(control_.fd(), {&order, size}, enclosures);
    if (!sent) return sent.problem();
    return std::move(report->reader);
}

}  // namespace procpool::worker
