#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <span>
#include <thread>

#include "base/text.hpp"
#include "base/time.hpp"
#include "worker/observing/proc_files.hpp"
#include "worker/observing/procfs.hpp"
#include "worker/preload/other_tasks.hpp"

namespace procpool::worker {
namespace {

constexpr const char* last_resort = "start them at the first request, or leave out --preload";

std::string name_of(pid_t pid) { return quote(chomp(read_proc_file(pid, "comm"))); }

std::string list_names(std::span<const std::string> names) {
    constexpr std::size_t most_named = 8;
    std::map<std::string, std::size_t> counts;
    for (const std::string& name : names) ++counts[name];
    std::vector<std::string> items;
    for (const auto& [name, count] : counts) {
        if (items.size() == most_named) return fmt::format("{} and more", fmt::join(items, ", "));
        items.push_back(count == 1 ? quote(name) : fmt::format("{} of {}", count, quote(name)));
    }
    return fmt::format("{}", fmt::join(items, ", "));
}

std::vector<std::string_view> cures_for(const Threads& threads) {
    const auto others = std::span(threads.names).subspan(1);
    const auto named = [&](std::string_view start) {
        return std::ranges::any_of(others, [&](const auto& one) { return one.starts_with(start); });
    };
    // An unnamed thread inherits the program's name. Then the loaded libraries are the only hint.
    const bool nameless = std::ranges::count(others, threads.names[0]) > 0;
    const auto may_be_from = [&](std::string_view library) {
        return nameless && (threads.maps.empty() || contains(threads.maps, library));
    };

    if (named("polars")) return {"polars starts some as it is imported, so import it in the call"};
    std::vector<std::string_view> cures;
    if (named("jemalloc")) {
        cures.emplace_back("for jemalloc, put background_thread:false in its MALLOC_CONF variable");
    }
    if (!threads.openmp_is_limited && (named("openmp") || may_be_from("/libgomp") ||
                                       may_be_from("/libomp") || may_be_from("/libiomp"))) {
        cures.emplace_back("for OpenMP, give --env OMP_NUM_THREADS=1");
    }
    if (may_be_from("onnxruntime")) {
        cures.emplace_back("for onnxruntime, set intra_op_num_threads = 1 in the SessionOptions");
    }
    if (may_be_from("/libarrow")) {
        cures.emplace_back("for pyarrow, read Parquet and other files in the call");
    }
    return cures;
}

std::vector<std::string> thread_names(pid_t pid) {
    const auto name = [](const std::string& comm) { return std::string(chomp(comm)); };
    std::vector<std::string> names{name(read_proc_file(pid, "comm"))};
    std::error_code error;
    for (std::filesystem::directory_iterator task(fmt::format("/proc/{}/task", pid), error), end;
         !error && task != end; task.increment(error)) {
        const std::string id = task->path().filename();
        if (id == std::to_string(pid)) continue;
        names.push_back(name(read_proc_file(pid, "task/" + id + "/comm")));
    }
    return names;
}

Outcome check_threads(pid_t pid, std::size_t renewed, bool openmp_is_limited) {
    // A thread that has been joined is still counted for a moment.
    for (int looks = 0; looks < 20; ++looks) {
        if (proc_field(read_proc_file(pid, "status"), "Threads", 10) <= 1 + renewed) return {};
        std::this_thread::sleep_for(10ms);
    }
    return refuse_threads({thread_names(pid), read_proc_file(pid, "maps"), openmp_is_limited});
}

Outcome check_alone(pid_t pid) {
    for (const ProcessEntry& other : list_processes()) {
        const bool dead = other.resident_bytes == 0;
        if (other.group != pid || other.pid == pid || dead) continue;
        return Problem{"is not alone in its process group: all forks would share " +
                       name_of(other.pid) +
                       "; start that at the first request, or leave out --preload"};
    }
    return {};
}

}  // namespace

Problem refuse_wrapper(pid_t wrapper, pid_t child) {
    return {fmt::format(
        "is not alone in its process group: it is {}, and its child {} waits for work; in --shell "
        "or a script, start the program with exec, and not in a pipeline",
        name_of(wrapper), name_of(child))};
}

Problem refuse_threads(const Threads& threads) {
    std::string advice;
    for (const std::string_view cure : cures_for(threads)) advice.append(cure).append("; ");
    return {fmt::format(
        "has {} threads, and a fork would have only the first and could wait for ever for the "
        "others, which are {}; {}{}{}",
        threads.names.size(), list_names(std::span(threads.names).subspan(1)), advice,
        advice.empty() ? "" : "or else ", last_resort)};
}

Outcome check_other_tasks(pid_t leader, pid_t loader, std::size_t renewed_threads,
                          bool openmp_is_limited) {
    if (loader != leader) return refuse_wrapper(leader, loader);
    if (auto alone = check_alone(leader); !alone) return alone;
    return check_threads(leader, renewed_threads, openmp_is_limited);
}

}  // namespace procpool::worker
