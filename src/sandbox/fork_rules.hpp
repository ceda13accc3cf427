#pragma once

#include <string>
#include <utility>
#include <vector>

#include "base/fd.hpp"
#include "sandbox/confinement.hpp"

namespace procpool::sandbox {

// Makes the Landlock ruleset of each fork of one template.
//
// A fork keeps its template's domain too, which already holds it to the pool's grants. The fork's
// own takes away the directories of the other forks, and the right to write to the template's.
class ForkRules {
public:
    // It opens every path, so it is not for the loop.
    static Result<ForkRules> open(const Confinement& confinement,
                                  const std::string& template_directory);

    [[nodiscard]] Result<Fd> ruleset_for(const std::string& directory) const;

private:
    Terms terms_;
    std::vector<std::pair<Fd, kernel::Rights>> places_;
};

}  // namespace procpool::sandbox
