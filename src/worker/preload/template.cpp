#include "worker/preload/template.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/units.hpp"
#include "config/function.hpp"
#include "io/socket.hpp"
#include "worker/launching/streams.hpp"
#include "worker/observing/procfs.hpp"
#include "worker/preload/other_tasks.hpp"
#include "worker/preload/shared_memory.hpp"

namespace procpool::worker {
namespace {

// In the same order for a template and for each of its forks.
std::vector<int> streams_of(const Launch& launch) {
    std::vector<int> streams;
    for (const Fd* stream : {&launch.input, &launch.output, &launch.errors, &launch.listener,
                             &launch.requests, &launch.answers, &launch.memory}) {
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

Sharing sharing_of(const config::PoolSettings& settings) {
    if (settings.confinement) return Sharing::nothing;
    return settings.preload_anyway ? Sharing::anything : Sharing::harmless;
}

bool limits_openmp(const config::PoolSettings& settings) {
    const auto environment = Launcher::environment(settings, {});
    return std::ranges::count(environment, "OMP_NUM_THREADS=1") > 0;
}

}  // namespace

Template::Template(Host& host, const config::PoolSettings& settings, Origin& owner,
                   Callbacks callbacks)
    : host_(host),
      settings_(settings),
      owner_(owner),
      callbacks_(std::move(callbacks)),
      origin_(host, settings),
      process_(host, {.executed = [this] { on_executed(); },
                      .gone = [this](const Exit& exit) { on_gone(exit); },
                      .survived = [] {}}),
      output_(host.loop, [this](io::Readiness) { read_output(); }),
      control_(host.loop, {.missed = [this] { on_missed(); },
                           .frozen = [this](const auto& itself) { inspect(itself); },
                           .closed = [this] { on_control_closed(); }}),
      diagnostics_(host.loop, *this),
      awaits_output_(settings.ready_output.has_value()),
      load_watch_(host, {.waits = [this] { freeze(); },
                         .refused = [this](const std::string& why) { refuse(why); }}),
      start_timer_(host.loop, [this] { on_start_timeout(); }) {}

// ---- Start

Outcome Template::start() {
    const auto directory = owner_.make_directory(host_.directories, settings_.user);
    if (!directory) return directory.problem();
    directory_ = host_.directories.remove_later(*directory);

    Launch launch{.directory = *directory};
    if (auto made = make_streams(launch); !made) return made;
    for (const int stream : streams_of(launch)) streams_.push_back(FileId::of(stream));
    const Fd& work = launch.listener   ? launch.listener
                     : launch.requests ? launch.requests
                                       : launch.input;
    work_ = stream_name(work.get());

    auto image = Launcher::load_shim();
    if (!image) return image.problem();
    launch.shim = std::move(*image);
    auto control = control_.open(config::forks_itself(settings_));
    if (!control) return control.problem();
    launch.template_control = std::move(*control);

    start_timer_.set_after(settings_.rules.start_timeout);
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

// ---- From loading to frozen

void Template::on_executed() {
    if (state_ != State::loading) return;
    limits_ = host_.census.watch(pid(), settings_.limits,
                                 [this](Reason, const std::string& what) { fail(what); });
    if (!config::forks_itself(settings_)) load_watch_.start(pid(), work_);
}

void Template::freeze() {
    if (process_.exited()) return;
    if (!control_) {
        return fail(
            fmt::format("closed descriptor {}, which --preload needs; make the program keep "
                        "it, or leave out --preload",
                        shim::control_fd));
    }
    drain();
    if (state_ != State::loading) return;
    if (awaits_output_) return load_watch_.look_again();
    state_ = State::freezing;
    if (const auto sent = load_watch_.send_freeze_signal(); !sent) fail(sent.problem().message);
}

void Template::on_missed() {
    if (state_ != State::freezing) return;
    state_ = State::loading;
    load_watch_.look_again();
}

void Template::inspect(const Result<Description>& itself) {
    if (!itself) return refuse(itself.problem().message);
    inspection_ = host_.inspections.run(
        [leader = pid(), itself = *itself, streams = streams_, sharing = sharing_of(settings_),
         limited = limits_openmp(settings_), confinement = settings_.confinement,
         directory = *directory_]() -> Result<Plan> {
            const auto alone =
                check_other_tasks(leader, itself.pid, itself.renewed_threads, limited);
            if (!alone) return alone.problem();
            const auto changes = plan_forks(itself.files, streams, sharing);
            if (!changes) return changes.problem();
            const auto copies = plan_copies(leader, itself.files, sharing);
            if (!copies) return copies.problem();
            if (!confinement) return Plan{*changes, *copies};
            auto rules = sandbox::ForkRules::open(*confinement, directory);
            if (!rules) return rules.problem();
            return Plan{*changes, *copies, std::make_shared<sandbox::ForkRules>(std::move(*rules))};
        },
        [this](Result<Plan> plan) { on_plan(std::move(plan)); });
}

void Template::on_plan(Result<Plan> plan) {
    if (!plan) return refuse(plan.problem().message);
    drain();
    if (process_.exited() || state_ == State::ended) return;
    if (awaits_output_) return fail("loaded, and printed no line that matches --ready-output");
    plan_ = std::move(*plan);
    limits_ = {};
    state_ = State::frozen;
    start_timer_.cancel();
    diagnostics_.forget(true);
    callbacks_.frozen();
}

void Template::on_start_timeout() {
    drain();
    fail(explain_delay("within --start-timeout " + format_duration(settings_.rules.start_timeout)),
         true);
}

std::string Template::explain_delay(const std::string& limit) const {
    if (config::forks_itself(settings_)) return "did not load the function " + limit;
    if (state_ == State::freezing) {
        return fmt::format("was not frozen {}; it may block signal {}, or hang when it forks",
                           limit, shim::freeze_signal);
    }
    if (const auto shim = load_watch_.check_shim(); !shim) return shim.problem().message;
    if (awaits_output_) return "did not print a line that matches --ready-output " + limit;
    const char* wait =
        settings_.worker_socket ? "an accept on its listener" : "a read of its requests";
    return fmt::format("did not wait in {} {}; {}", wait, limit, load_watch_.advice());
}

// ---- End

// Without its socket the template can never fork again. If it is exiting already, the kill does not
// change its status.
void Template::on_control_closed() {
    if (state_ == State::frozen) process_.kill();
}

// If the template has exited, `on_gone` is about to give that as the better explanation.
void Template::refuse(const std::string& why) {
    if (!process_.exited()) fail(why);
}

void Template::on_gone(const Exit& exit) {
    if (!exit.launch_failure.empty()) return end(exit);
    drain();
    // forking.rb sends itself this signal, which only the shim catches.
    const bool calls_shim = state_ == State::loading && config::forks_itself(settings_);
    if (calls_shim && exit.signal == shim::freeze_signal) return fail(LoadWatch::lacks_shim);
    fail(exit.describe() + (state_ == State::frozen ? "" : " before it could be forked"));
}

void Template::fail(const std::string& what_it_did, bool timed_out) {
    diagnostics_.drain();
    const std::string hint = sandbox::hint_for(settings_.confinement.get(), diagnostics_.tail());
    end({.launch_failure = "the template " + what_it_did + (hint.empty() ? "" : "; " + hint),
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
    load_watch_.stop();
    start_timer_.cancel();
    inspection_ = {};
    limits_ = {};
    control_.close();
    process_.kill();
}

// ---- Forks

bool Template::can_fork() const {
    return state_ == State::frozen && control_ && !process_.exited() && !is_dying(pid());
}

Result<Fd> Template::fork(const Launch& launch, const std::vector<int>& kill_pipe_ends) {
    const auto written =
        write_ahead(launch.answers ? launch.answers : launch.output, early_output_);
    if (!written) return written.problem();
    if (const auto linked = make_links(settings_, launch); !linked) return linked.problem();
    auto report = make_pipe();
    if (!report) return report.problem();

    std::vector<int> enclosures = streams_of(launch);
    enclosures.insert(enclosures.begin(), kill_pipe_ends.begin(), kill_pipe_ends.end());
    enclosures.insert(enclosures.begin(), report->writer.get());
    ControlSocket::Belongings own;
    if (!settings_.env.contains("TMPDIR")) own.temp_directory = launch.directory;
    if (settings_.own_directory) {
        own.directory = launch.directory;
        own.template_directory = *directory_;
    }
    Fd ruleset;
    if (plan_.rules) {
        auto made = make_ruleset(launch.directory);
        if (!made) return made.problem();
        ruleset = std::move(*made);
        enclosures.push_back(ruleset.get());
        if (!settings_.env.contains("HOME")) own.home = launch.directory;
        own.filter = &settings_.confinement->fork_filter;
    }
    const auto sent = control_.order(own, plan_.changes, plan_.mappings, enclosures);
    if (!sent) return sent.problem();
    return std::move(report->reader);
}

Result<Fd> Template::make_ruleset(const std::string& directory) {
    if (folder_of(directory) == folder_of(*directory_)) return plan_.rules->ruleset_for(directory);
    // The template's Landlock domain allows only the old folder, so no fork could write in the new.
    process_.kill();
    return Problem{"the template's directory was removed, so the template is started again"};
}

}  // namespace procpool::worker
