#include "sandbox/fork_rules.hpp"

namespace procpool::sandbox {

Result<ForkRules> ForkRules::open(const Confinement& confinement,
                                  const std::string& template_directory) {
    ForkRules rules;
    rules.terms_ = confinement.terms;
    std::vector<Grant> grants = confinement.grants;
    grants.push_back({template_directory, Access::read});
    for (const auto& [path, access] : grants) {
        Fd place(::open(path.c_str(), O_PATH | O_CLOEXEC));
        if (!place && (errno == ENOENT || errno == EACCES)) continue;  // As in the launcher.
        if (!place) return system_problem("cannot give its forks " + quote(path));
        const kernel::Rights rights = kernel::fitting(rights_of(access, rules.terms_), place.get());
        rules.places_.emplace_back(std::move(place), rights);
    }
    return rules;
}

Result<Fd> ForkRules::ruleset_for(const std::string& directory) const {
    const Fd own(::open(directory.c_str(), O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
    Fd ruleset(own ? kernel::make_ruleset(handled(terms_)) : -1);
    bool made = ruleset && kernel::allow(ruleset.get(), own.get(), rights_of(Access::own, terms_));
    for (const auto& [place, rights] : places_) {
        made = made && kernel::allow(ruleset.get(), place.get(), rights);
    }
    if (!made) return system_problem("cannot make a Landlock ruleset for a fork");
    return ruleset;
}

}  // namespace procpool::sandbox
