#include "config/resolve.hpp"

#include <algorithm>
#include <filesystem>
#include <iterator>
#include <map>

#include "base/fd.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "config/argument.hpp"
#include "config/check.hpp"
#include "config/confining.hpp"
#include "config/function.hpp"
#include "config/http.hpp"
#include "config/presets.hpp"
#include "config/relative_paths.hpp"
#include "config/warnings.hpp"

namespace procpool::config {
namespace {

// Weakest first.
using Layers = std::vector<const Section*>;

template <class Wanted> const Assignment* last_assignment(const Layers& layers, Wanted wanted) {
    const Assignment* last = nullptr;
    for (const Section* layer : layers) {
        for (const Assignment& each : layer->assignments) last = wanted(each) ? &each : last;
    }
    return last;
}

const Assignment* last_of(const Layers& layers, std::string_view name) {
    return last_assignment(layers, [&](const auto& each) { return each.setting->name == name; });
}

// Where a key got its value, or else where the pool begins. Empty if that was not in a file.
std::string place_in_file(const Layers& layers, std::string_view key) {
    std::string header;
    std::optional<std::string> place;
    for (const Section* layer : layers) {
        if (!layer->origin.empty()) header = layer->origin;
        if (key == "command" && !layer->command.empty()) place = layer->command_origin;
        if (const auto* given = last_of({layer}, key == "command" ? "shell" : key)) {
            place = given->origin.starts_with("--") ? "" : given->origin;
        }
    }
    return place.value_or(header);
}

Outcome apply(const Section& layer, Draft& draft) {
    const Assignment* shell = last_of({&layer}, "shell");
    const Assignment* function = last_of({&layer}, "function");
    const bool names_program = shell != nullptr || !layer.command.empty();
    if ((shell != nullptr && !layer.command.empty()) || (function != nullptr && names_program)) {
        return Problem{"a program is given as well; give one or the other"}.within(
            (function != nullptr ? function : shell)->origin);
    }
    if (names_program) draft.pool.function.reset();
    if (!layer.command.empty()) draft.pool.command = layer.command;
    // A list of parameters is for one worker, so it goes when a stronger layer names another.
    if (names_program || function != nullptr || !layer.parameters.empty()) {
        draft.pool.parameters = layer.parameters;
    }
    for (const auto& [setting, value, origin] : layer.assignments) {
        const auto applied = setting->apply(draft, Argument(*setting, value));
        if (!applied) return applied.problem().within(origin);
    }
    return {};
}

Section defaults() {
    Section section;
    for (const Setting& setting : settings_table()) {
        if (setting.fallback.empty()) continue;
        section.assignments.push_back({&setting, std::string(setting.fallback), "default"});
    }
    return section;
}

bool replaces_command_or_marker(const Layers& layers) {
    return std::ranges::any_of(layers, [](auto* layer) { return !layer->command.empty(); }) ||
           last_of(layers, "shell") != nullptr || last_of(layers, "until") != nullptr;
}

// What a layer needs is for its own program, so it goes when a stronger layer names another.
std::vector<Need> needs_of(const Layers& layers) {
    std::vector<Need> needs;
    for (const Section* layer : layers) {
        const bool names_worker = !layer->command.empty() || last_of({layer}, "shell") != nullptr ||
                                  last_of({layer}, "function") != nullptr;
        if (names_worker) needs.clear();
        needs.insert(needs.end(), layer->needs.begin(), layer->needs.end());
    }
    return needs;
}

Result<Source> read_preset(const Layers& layers) {
    const Assignment* choice = last_of(layers, "preset");
    if (choice == nullptr || choice->value.empty()) return Source{};
    const auto preset = find_preset(choice->value);
    if (!preset) return preset.problem().within(choice->origin);
    return read_toml(replaces_command_or_marker(layers) ? separable_toml(*preset) : preset->toml,
                     "preset " + choice->value);
}

// Only the value that counts is judged, so that a flag can turn off what a preset brings.
Outcome check_kinds(const PoolSettings& pool, const Layers& layers) {
    for (const Setting& setting : settings_table()) {
        const Assignment* given = last_of(layers, setting.name);
        if (given == nullptr || setting.scope.of_supervisor()) continue;
        if (auto fits = check_kind(*given, pool); !fits) return fits;
    }
    const Assignment* framing = last_of(layers, "framing");
    if (pool.function && framing != nullptr && !pool.framing.tagged()) {
        return Problem{framing->origin + ": a --function always has the framing `tagged`"};
    }
    if (!pool.parameters.empty() && !pool.function && !pool.framing.tagged()) {
        return Problem{
            "`parameters` needs a worker that takes them: --function or --framing tagged"}
            .within("pool " + printable(pool.name));
    }
    return {};
}

// Fills in what follows from the settings that were given.
void complete(PoolSettings& pool, const Layers& layers) {
    const auto given = [&](std::string_view name) { return last_of(layers, name) != nullptr; };
    if (pool.function) use_runner(pool);
    // Each worker of a function may load a model, so `size` should be all that there can be.
    if (pool.listen || (pool.function && pool.rules.size > 0 && !given("max-overflow"))) {
        pool.rules.max_overflow = 0;
    }
    // A confined worker that is allowed no path could do nothing in any other directory.
    const bool has_no_paths = pool.allowed.readable.empty() && pool.allowed.writable.empty();
    if (pool.cwd == "%{dir}" || (pool.cwd.empty() && pool.sandbox && has_no_paths)) {
        pool.cwd.clear();
        pool.own_directory.emplace();
    }
    // Links are followed now, so that after a failed deploy new workers still run the old release.
    if (std::error_code error; !pool.cwd.empty()) {
        const auto real = std::filesystem::canonical(pool.cwd, error);
        if (!error) pool.cwd = real;
    }
    pool.preload = pool.preload || pool.preload_anyway;
    pool.drain_timeout_given = given("drain-timeout");
    pool.call_timeout_is_final = pool.sandbox;
    pool.times_each_part = !pool.sandbox || given("lease-timeout");
    pool::Traits& traits = pool.rules.traits;
    // What one request leaves in a worker could spy on the next. A preset has made its own choice.
    pool.single_use_is_implied = pool.sandbox && stdio_kinds.has(kind_of(pool)) &&
                                 !pool.one_shot() && pool.preset.empty() && !given("max-uses") &&
                                 traits.batch == 1 && !traits.shared();
    if (pool.single_use_is_implied) traits.max_uses = 1;
    traits.has_readiness_check = pool.preload || pool.framing.tagged() || pool.ready_output ||
                                 pool.has_probe() || pool.binds();
    traits.replies_by_position = !pool.framing.identifies_replies();
    traits.mixes_clients = kind_of(pool) != Kind::loop || pool.trust_replies;
    traits.resets = pool.reset.has_value();
    traits.one_shot = pool.one_shot();
    traits.server = pool.worker_socket.has_value();
    traits.accepts_by_itself = kind_of(pool) == Kind::listening;
    traits.indexed = mentions(pool, "%{index}");
}

Result<Draft> resolve_pool(const std::string& name, Layers layers) {
    const auto preset = read_preset(layers);
    if (!preset) return preset.problem();
    layers.insert(layers.begin(), &preset->common);

    Draft draft;
    draft.pool.name = name;
    static_cast<void>(apply(defaults(), draft));
    for (const Section* layer : layers) {
        if (const auto applied = apply(*layer, draft); !applied) return applied.problem();
    }
    PoolSettings& pool = draft.pool;
    if (const auto fits = check_kinds(pool, layers); !fits) return fits.problem();
    complete(pool, layers);
    auto mistake = find_mistake(pool, needs_of(layers));
    if (const Assignment* user = last_of(layers, "user"); !mistake) {
        mistake = check_preset_user(pool, user != nullptr && !user->value.empty());
    }
    if (!mistake) mistake = keep_relative_paths(pool);
    if (!mistake) mistake = confine(pool, needs_of(layers));
    if (mistake) {
        const Problem problem = Problem{mistake->message}.within("pool " + printable(name));
        const std::string place = place_in_file(layers, mistake->key);
        return place.empty() ? problem : problem.within(place);
    }
    return draft;
}

// The pools in the order in which they are first named, each with its own section in each source.
struct NamedPools {
    std::vector<std::string> names;
    std::map<std::pair<const Source*, std::string>, const Section*> sections;
};

Result<NamedPools> named_pools(const Source& file, const Source& flags) {
    NamedPools pools;
    for (const Source* source : {&file, &flags}) {
        for (const Section& section : source->pools) {
            const bool in_file = pools.sections.contains({&file, section.pool});
            if (!pools.sections.emplace(std::pair(source, section.pool), &section).second) {
                return Problem{"pool " + quote(section.pool) + " is given twice"};
            }
            if (!in_file) pools.names.push_back(section.pool);
        }
    }
    if (pools.names.empty()) pools.names.emplace_back(default_pool);
    return pools;
}

bool is_empty(const Source& source) {
    return source.pools.empty() && source.common.assignments.empty() &&
           source.common.command.empty();
}

Result<Source> read_config(const std::string& path) {
    if (path.empty()) return Source{};
    const auto text = read_file(path, mebibyte);
    return text ? read_toml(*text, printable(path)) : text.problem();
}

}  // namespace

Result<Settings> resolve(const Source& flags, const std::string& file) {
    const auto config = read_config(file);
    if (!config) return config.problem();
    const auto pools = named_pools(*config, flags);
    if (!pools) return pools.problem();

    Settings settings;
    for (const std::string& name : pools->names) {
        Layers layers;
        for (const Source* source : {&*config, &flags}) {
            layers.push_back(&source->common);
            const auto own = pools->sections.find({source, name});
            if (own != pools->sections.end()) layers.push_back(own->second);
        }
        auto draft = resolve_pool(name, std::move(layers));
        if (!draft && !file.empty() && is_empty(*config)) {
            return Problem{draft.problem().message + "; " + printable(file) + " has no settings"};
        }
        if (!draft) return draft.problem();
        settings.supervisor = std::move(draft->supervisor);  // The same each time.
        settings.pools.push_back(std::move(draft->pool));
    }
    if (const auto http = complete_http(settings.supervisor.http); !http) return http.problem();
    if (const auto safe = check_preset_callers(settings); !safe) return safe.problem();
    settings.file = file;
    if (const auto safe = check_grants(settings); !safe) return safe.problem();
    settings.warnings = warn_of_grants(settings);
    std::ranges::move(find_warnings(settings), std::back_inserter(settings.warnings));
    for (const Source* source : {&*config, &flags}) {
        std::ranges::move(find_warnings(*source), std::back_inserter(settings.warnings));
    }
    return settings;
}

}  // namespace procpool::config
