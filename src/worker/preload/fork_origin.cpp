#include "worker/preload/fork_origin.hpp"

#include <algorithm>
#include <charconv>

#include "base/failure.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "io/transfer.hpp"
#include "io/watch.hpp"
#include "worker/launching/streams.hpp"
#include "worker/preload/template.hpp"

namespace procpool::worker {
namespace {

// Enough to keep the template busy. If it dies, the starts that it was sent fail.
constexpr std::size_t most_orders = 4;
constexpr std::size_t longest_report = 512;
// Past this, the template may have been stopped, or may hang.
constexpr Duration usual_fork_time = 250ms;

// A template that keeps dying as soon as it has loaded must not take a whole core.
constexpr Duration shortest_life = 1s;

}  // namespace

// A worker's first process, from before it has been forked.
class ForkOrigin::ForkedLeader final : public Leader {
public:
    ForkedLeader(ForkOrigin& origin, Launch launch, const KillPipes& kill_pipes, Observer& observer)
        : origin_(origin),
          observer_(observer),
          launch_(std::move(launch)),
          kill_pipe_ends_(ends_of(kill_pipes)),
          // Not from within the reaper, which the observer calls.
          tell_exit_(origin.loop_, [this] { observer_.on_exit(exit_); }) {}

    ~ForkedLeader() override {
        if (pid_ == 0) origin_.forget(*this);
        if (running_) origin_.processes_.forget(pid_);
    }

    [[nodiscard]] pid_t pid() const override { return pid_; }

    Result<Fd> order_from(Forkable& parent) {
        template_directory_ = parent.directory();
        return parent.fork(std::exchange(launch_, {}), kill_pipe_ends_);
    }

    void take_report(const std::string& report) {
        pid_t pid = 0;
        std::from_chars(report.data(), report.data() + report.size(), pid);
        if (pid == 0 && !report.empty()) return fail({.launch_failure = printable(report)});
        running_ = origin_.processes_.follow(pid, [this](int status, int signal) {
            running_ = false;
            exit_ = {status, signal};
            tell_exit_.schedule();
        });
        if (!running_) return fail({.launch_failure = "the template or its fork died in the fork"});
        pid_ = pid;
        observer_.on_executed();
    }

    void fail(const Exit& exit) {
        launch_ = {};
        observer_.on_exit(exit);
    }

private:
    ForkOrigin& origin_;
    Observer& observer_;
    Launch launch_;
    std::vector<int> kill_pipe_ends_;
    Directories::Held template_directory_;
    pid_t pid_ = 0;
    bool running_ = false;
    Exit exit_;
    io::Deferred tell_exit_;
};

// A fork that the template has been asked for. It outlasts a leader that is given up, so that a
// template that hangs is found out all the same.
struct ForkOrigin::Order {
    Order(ForkOrigin& origin, ForkedLeader& its_leader)
        : leader(&its_leader),
          pipe(origin.loop_, [this, &origin](io::Readiness) { origin.read_report(*this); }) {}

    ForkedLeader* leader;
    io::Watch pipe;  // Closed once it is over.
    std::string report;
    Time sent_at = io::now();
};

ForkOrigin::ForkOrigin(Host& host, const config::PoolSettings& settings)
    : ForkOrigin(host.loop, host.log, settings,
                 {.make_template =
                      [this, &host, &settings](Forkable::Callbacks callbacks) {
                          return std::make_unique<Template>(host, settings, *this,
                                                            std::move(callbacks));
                      },
                  .follow = std::bind_front(&Reaper::follow, &host.reaper),
                  .forget = std::bind_front(&Reaper::forget, &host.reaper)}) {
    // A reload may bring hundreds of templates at once.
    restart_.cancel();
    first_start_ = host.starts.join([this] { restart_template(); });
}

ForkOrigin::ForkOrigin(io::Loop& loop, io::Log& log, const config::PoolSettings& settings,
                       Processes processes)
    : loop_(loop),
      log_(log),
      settings_(settings),
      processes_(std::move(processes)),
      graveyard_(loop),
      restart_(loop, [this] { restart_template(); }),
      advance_(loop, [this] { advance(); }),
      order_timer_(loop, [this] { watch_orders(); }) {
    // Even for a pool of size 0, whose first caller should not wait for it to load.
    restart_.set_after({});
}

ForkOrigin::~ForkOrigin() = default;

Result<std::unique_ptr<Leader>> ForkOrigin::start(Launch launch, const KillPipes& kill_pipes,
                                                  Leader::Observer& observer) {
    if (const auto given = give_streams_to_user(settings_, launch); !given) return given.problem();
    if (const auto started = template_ ? Outcome() : start_template(); !started) {
        return started.problem();
    }
    auto leader = std::make_unique<ForkedLeader>(*this, std::move(launch), kill_pipes, observer);
    unordered_.push_back(leader.get());
    advance_.schedule();
    return std::unique_ptr<Leader>(std::move(leader));
}

Result<std::string> ForkOrigin::make_directory(Directories& directories,
                                               const std::optional<config::User>& owner) {
    return settings_.sandbox ? directories.make_in(folder_, owner) : directories.make(owner);
}

void ForkOrigin::wind_down() {
    winding_down_ = true;
    advance_.schedule();
}

// ---- The template

Outcome ForkOrigin::start_template() {
    restart_.cancel();
    first_start_ = {};
    template_ =
        processes_.make_template({.frozen = [this] { on_frozen(); },
                                  .ended = [this](const Exit& exit) { on_template_ended(exit); }});
    auto started = template_->start();
    if (!started) template_.reset();
    return started;
}

void ForkOrigin::restart_template() {
    if (template_ || (winding_down_ && unordered_.empty())) return;
    if (const auto started = start_template(); !started) {
        on_template_ended({.launch_failure = started.problem().message});
    }
}

void ForkOrigin::on_frozen() {
    frozen_at_ = io::now();
    log(io::Level::debug, "it has loaded, and is frozen");
    advance_.schedule();
}

void ForkOrigin::on_template_ended(const Exit& exit) {
    const bool had_loaded = frozen_at_ < forever;
    const bool fails_starts = !had_loaded && !unordered_.empty();
    // A failed start is logged with its cause.
    if (!fails_starts) {
        log(had_loaded ? io::Level::warn : io::Level::error,
            one_line(Problem{exit.launch_failure, exit.output}));
    }
    if (had_loaded) restart_.set(frozen_at_ + shortest_life);
    drop_template();
    while (fails_starts && !unordered_.empty()) {
        ForkedLeader& leader = *unordered_.front();
        unordered_.pop_front();
        leader.fail(exit);
    }
}

void ForkOrigin::drop_template() {
    frozen_at_ = forever;
    if (!template_) return;
    template_->kill();
    graveyard_.bury(std::move(template_));
}

// ---- Orders

void ForkOrigin::advance() {
    orders_.remove_if([](const Order& order) { return !order.pipe; });
    while (!unordered_.empty() && can_order()) {
        ForkedLeader& leader = *unordered_.front();
        unordered_.pop_front();
        send_order(leader);
    }
    if (orders_.empty()) {
        order_timer_.cancel();
    } else if (!order_timer_.pending()) {
        order_timer_.set_after(usual_fork_time);
    }
    const auto wanted = [](const Order& order) { return order.leader != nullptr; };
    if (winding_down_ && unordered_.empty() && std::ranges::none_of(orders_, wanted)) {
        drop_template();
    }
}

// A template that is late with a fork may hang, so it gets no more orders that would fail with it.
bool ForkOrigin::can_order() const {
    const bool late = !orders_.empty() && time_in_oldest_order() > usual_fork_time;
    return !late && orders_.size() < most_orders && template_ && template_->can_fork();
}

// The template makes one fork after another, so an order's time begins when the last one ended.
Duration ForkOrigin::time_in_oldest_order() const {
    return io::now() - std::max(orders_.front().sent_at, last_report_);
}

void ForkOrigin::send_order(ForkedLeader& leader) {
    auto report = leader.order_from(*template_);
    if (!report) return leader.fail({.launch_failure = report.problem().message});
    Order& order = orders_.emplace_back(*this, leader);
    order.pipe.open(std::move(*report));
    order.pipe.want({.read = true});
}

void ForkOrigin::read_report(Order& order) {
    const io::Chunk chunk(order.pipe.fd(), longest_report);
    order.report += chunk.bytes();
    if (!chunk.ended && order.report.size() < longest_report) return;
    order.pipe.close();
    last_report_ = io::now();
    advance_.schedule();
    if (auto* leader = std::exchange(order.leader, nullptr)) leader->take_report(order.report);
}

void ForkOrigin::watch_orders() {
    advance_.schedule();
    if (template_) template_->resume();
    Order& oldest = orders_.front();
    if (time_in_oldest_order() < settings_.rules.start_timeout) return;
    // The supervisor may have been the one that stalled.
    if (!oldest.pipe || io::poll_now(oldest.pipe.fd(), POLLIN) != 0) return;

    const Exit exit{.launch_failure = "the template did not fork within --start-timeout " +
                                      format_duration(settings_.rules.start_timeout),
                    .timed_out = true};
    if (frozen_at_ <= oldest.sent_at) on_template_ended(exit);
    oldest.pipe.close();
    if (auto* leader = std::exchange(oldest.leader, nullptr)) leader->fail(exit);
}

// If the template makes this fork all the same, the closed kill pipe ends the fork.
void ForkOrigin::forget(ForkedLeader& leader) {
    unordered_.remove(&leader);
    for (Order& order : orders_) {
        if (order.leader == &leader) order.leader = nullptr;
    }
    advance_.schedule();
}

void ForkOrigin::log(io::Level level, std::string_view message) const {
    log_.event({.level = level,
                .event = "template",
                .pool = settings_.name,
                .pid = template_pid(),
                .message = message});
}

}  // namespace procpool::worker
