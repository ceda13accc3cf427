// The Keeper's start: what becomes of the calls that an earlier supervisor left waiting.
#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>

#include "config/keeping.hpp"
#include "lending/keeping/keeper.hpp"

namespace procpool::lending {
namespace {

Failure did_not_run(Code code, std::string_view why) {
    return {code, fmt::format("the call did not run: {}", why)};
}

std::optional<Failure> object_to(const KeptBook::Waiting& call,
                                 const std::vector<config::PoolSettings>& pools, bool any_program) {
    const auto pool = std::ranges::find(pools, call.entry.pool, &config::PoolSettings::name);
    if (pool == pools.end()) {
        return did_not_run(Code::unavailable, "after a restart, its pool was gone");
    }
    if (pool->worker_socket || (!any_program && config::identity_of(*pool) != call.order.program)) {
        return did_not_run(Code::unavailable, "after a restart, its pool had another program");
    }
    return std::nullopt;
}

// The folders that it makes are private, as the XDG specification asks.
void make_folder(const std::filesystem::path& folder) {
    std::error_code error;
    if (folder.empty() || std::filesystem::exists(folder, error)) return;
    make_folder(folder.parent_path());
    ::mkdir(folder.c_str(), 0700);
}

}  // namespace

Outcome Keeper::configure(const config::Settings& all) {
    const config::SupervisorSettings& settings = all.supervisor;
    store_.set_limit(settings.max_kept);
    if (settings.keep_path.empty() || store_.durable()) return {};
    // Anybody's next experiment may use the default socket, and so the default file.
    const bool chosen = !settings.keep_file.empty();
    if (!chosen) make_folder(std::filesystem::path(settings.keep_path).parent_path());
    auto recovery = store_.open(settings.keep_path, [&](const KeptBook::Waiting& call) {
        return object_to(call, all.pools, chosen);
    });
    if (!recovery) return recovery.problem().within("--keep-file");

    auto& [waiting, crashed, not_run] = *recovery;
    if (crashed + not_run > 0) {
        const std::string message = fmt::format(
            "of the last supervisor's kept calls, {} were running, and {} cannot be run", crashed,
            not_run);
        log_.event({.level = io::Level::warn, .event = "lost", .message = message});
    }
    recovered_ = std::move(waiting);
    recover_soon_.schedule();
    return {};
}

void Keeper::take_up_recovered() {
    for (auto& [entry, order] : std::exchange(recovered_, {})) {
        order.options.about.id = entry.call_id;
        auto& [kind, limit] = order.options.checkout.patience;
        const bool limited = kind == pool::Patience::Kind::named && limit < forever;
        if (limited) limit -= store_.now() - order.asked_at;
        const bool late = limited && limit <= Duration();

        KeptCall& call = add(entry.id, pools_.find(entry.pool), std::move(order));
        call.has_token = !entry.token.empty();
        call.recovered = true;
        if (late) call.give_up(did_not_run(Code::wait_timeout, "its wait ended during a restart"));
    }
    resume_all();
}

}  // namespace procpool::lending
