#include "config/function.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <filesystem>

#include "base/languages.hpp"
#include "base/text.hpp"

namespace procpool::config {
namespace {

constexpr auto runners = std::to_array<Script>({
#include "runners.inc"  // The build makes it from embedded/runners.
});

constexpr auto helpers = std::to_array<Script>({
#include "helpers.inc"  // And this from embedded/helpers.
});

Problem no_runner_for(const std::string& file) {
    std::vector<std::string_view> extensions;
    for (const Language& each : languages) {
        if (!each.runner.empty()) extensions.push_back(each.extension);
    }
    return {
        fmt::format("{} does not end in one of {}; for another language, see --framing tagged in "
                    "procpool-worker(7)",
                    quote(file), fmt::join(extensions, ", "))};
}

std::string_view extension_of(const Script& script) {
    return script.name.substr(script.name.find('.'));
}

// The script beside a runner that has this stem, or null.
const Script* companion(const Script& runner, std::string_view stem) {
    const std::string name = std::string(stem).append(extension_of(runner));
    const auto* found = std::ranges::find(runners, name, &Script::name);
    return found == runners.end() ? nullptr : found;
}

// `package.module`, unless a file has that name: `model.ts` is in a language that there is no
// runner for.
bool is_python_module(const std::string& text) {
    std::error_code ignored;
    return !std::filesystem::is_regular_file(text, ignored) &&
           std::ranges::all_of(text, [](unsigned char c) {
               return std::isalnum(c) != 0 || c == '_' || c == '.' || c >= 0x80;
           });
}

// A preset names its helper as a file in the worker's directory.
const Script* helper_at(std::string_view path) {
    constexpr std::string_view directory = "%{dir}/";
    if (!path.starts_with(directory)) return nullptr;
    const auto* found = std::ranges::find(helpers, path.substr(directory.size()), &Script::name);
    return found == helpers.end() ? nullptr : found;
}

// Those of functions import each other, so all are written.
std::span<const Script> helpers_for(const std::string& file) {
    return helper_at(file) != nullptr ? helpers : std::span<const Script>();
}

std::vector<Script> helpers_in(const std::vector<std::string>& command) {
    std::vector<Script> named;
    for (const Script& each : helpers) {
        if (std::ranges::count(command, &each, helper_at) > 0) named.push_back(each);
    }
    return named;
}

}  // namespace

Result<Function> parse_function(const std::string& text) {
    const std::size_t colon = text.rfind(':');
    if (colon == std::string::npos || colon == 0 || colon + 1 == text.size()) {
        return Problem{quote(text) + " is not FILE:NAME, as in model.py:predict"};
    }
    const std::string file = text.substr(0, colon);
    const Language* language = language_of(file);
    if (language == nullptr || language->runner.empty()) {
        if (!is_python_module(file)) return no_runner_for(file);
        language = language_of(".py");
    }
    return Function{.file = file,
                    .name = text.substr(colon + 1),
                    .runner = *std::ranges::find(runners, language->runner, &Script::name),
                    .helpers = helpers_for(file),
                    .usual_interpreter = language->interpreter};
}

void use_runner(PoolSettings& pool) {
    const Function& function = *pool.function;
    pool.framing.kind = protocol::Framing::Kind::tagged;
    pool.env["PROCPOOL_WORKERS"] = std::to_string(pool.rules.size);
    if (pool.rules.traits.shared()) {
        pool.env["PROCPOOL_CONCURRENCY"] = std::to_string(pool.rules.traits.concurrency);
    }
    if (!function.helpers.empty()) {  // So that a helper can end its work in time.
        pool.env["PROCPOOL_CALL_TIMEOUT_MS"] = std::to_string(pool.call_timeout / 1ms);
    }
    pool.command = {
        pool.interpreter.empty() ? std::string(function.usual_interpreter) : pool.interpreter,
        std::string(runner_placeholder),
        function.file,
        function.name,
        std::string(name(pool.data)),
        pool.vectorized ? "vectorized" : "single"};
}

bool forks_itself(const PoolSettings& pool) {
    return pool.preload && pool.function && companion(pool.function->runner, "forking") != nullptr;
}

std::vector<std::string_view> known_parameters(const PoolSettings& pool) {
    return {pool.parameters.begin(), pool.parameters.end()};
}

std::vector<Script> scripts_of(const PoolSettings& pool) {
    if (!pool.function) return helpers_in(pool.command);
    const Script& runner = pool.function->runner;
    std::vector<Script> scripts;
    if (forks_itself(pool))
        scripts = {*companion(runner, "forking"), *companion(runner, "renewal")};
    scripts.push_back(runner);
    for (const Script& part : runners) {
        if (part.name.starts_with("runner_") && part.name.ends_with(extension_of(runner))) {
            scripts.push_back(part);
        }
    }
    scripts.insert(scripts.end(), pool.function->helpers.begin(), pool.function->helpers.end());
    return scripts;
}

}  // namespace procpool::config
