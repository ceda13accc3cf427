#include "lending/keeping/application.hpp"

#include <fmt/format.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>

#include "base/random.hpp"
#include "config/function.hpp"

namespace procpool::lending {
namespace {

const Form* form_of(const About& about) {
    return about.form && *about.form ? &**about.form : nullptr;
}

std::vector<std::pair<std::string_view, std::string_view>> all_parameters(const About& about) {
    std::vector<std::pair<std::string_view, std::string_view>> parameters;
    const auto add = [&](const std::vector<Parameters::Parameter>& more) {
        for (const auto& each : more) parameters.emplace_back(each.name, each.value);
    };
    add(about.parameters.list());
    if (const Form* form = form_of(about)) add(form->fields);
    return parameters;
}

// Files hold digests, so this may change only with their format.
Digest digest_of(const Order& order, std::uint64_t seed) {
    std::string_view request = order.request;
    // A client draws a new boundary each time that it sends a form, so only its content counts.
    const Form* form = form_of(order.options.about);
    if (form != nullptr) {
        request = request.substr(std::min(form->file_start, request.size()), form->file_size);
    }
    auto parameters = all_parameters(order.options.about);
    // The values of a repeated field keep their order.
    std::ranges::stable_sort(parameters, {}, [](const auto& each) { return each.first; });
    // No parameter is without a name.
    if (const std::string& token = order.options.nameless_token; !token.empty()) {
        parameters.emplace_back("", token);
    }
    std::string spelled;
    for (const auto& [name, value] : parameters) {
        spelled += fmt::format("{} {} {}{}", name.size(), value.size(), name, value);
    }
    for (std::size_t i = 0; form != nullptr && form->files.size() > 1 && i < form->files.size();
         ++i) {
        const auto& [field, name, start, size] = form->files[i];
        const XXH128_hash_t sum = XXH3_128bits_withSeed(order.request.data() + start, size, seed);
        spelled += fmt::format("file {} {} {} {} {}{}", sum.low64, sum.high64, field.size(),
                               name.size(), field, name);
    }
    const XXH128_hash_t hash = XXH3_128bits_withSeed(
        request.data(), request.size(), XXH3_64bits_withSeed(spelled.data(), spelled.size(), seed));
    return {hash.low64, hash.high64};
}

}  // namespace

Result<KeptEntry, Failure> entry_for(const config::PoolSettings& pool, const Order& order,
                                     std::uint64_t seed) {
    if (!pool.keeps_calls()) {
        return Failure{Code::bad_request,
                       "pool " + pool.name + " keeps no calls; give it --keep-results above 0"};
    }
    const CallOptions& options = order.options;
    if (options.checkout.use == pool::Use::stream) return cannot_keep_stream();
    KeptEntry entry{.pool = pool.name,
                    .call_id = options.about.id,
                    .bytes = order.request.size() + options.about.held() + order.program.size(),
                    .keep_for = *pool.keep_results};
    if (!options.once) return entry;
    if (options.once->empty() || options.once->size() > longest_once_key) {
        return Failure{Code::bad_request, fmt::format("a key is 1 to {} bytes", longest_once_key)};
    }
    // Neither name can hold a space.
    entry.key = pool.name + ' ' + options.about.caller + ' ' + *options.once;
    entry.digest = digest_of(order, seed);
    return entry;
}

Failure cannot_keep_stream() {
    return {Code::bad_request, "a stream cannot be kept, so it cannot have a key or be submitted"};
}

bool has_secret(const Order& order) {
    return std::ranges::any_of(all_parameters(order.options.about), [](const auto& parameter) {
        return parameter.first == config::secret_parameter;
    });
}

// With the time first, new tokens lie together in the file's index, so a commit writes few pages.
std::string fresh_token(std::string_view pool) {
    return fmt::format("{}-{:08x}{}", pool, std::time(nullptr), random_token());
}

std::string_view pool_of_token(std::string_view token) { return token.substr(0, token.rfind('-')); }

}  // namespace procpool::lending
