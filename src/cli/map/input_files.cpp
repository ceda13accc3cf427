#include "cli/map/input_files.hpp"

#include <fmt/format.h>
#include <sys/stat.h>

#include "base/fd.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "cli/input_lines.hpp"

namespace procpool::cli {

Result<std::string> InputFiles::read(const std::string& path) const {
    if (path.find('\0') != std::string::npos) {
        return Problem{"a file's name cannot hold a NUL; if names end in one, give -0"};
    }
    struct stat status {};
    if (::stat(path.c_str(), &status) != 0) {
        const bool blank = path.ends_with(' ') || path.starts_with(' ');  // Which is hard to see.
        return system_problem(blank ? "cannot open it, with the space at an end of its name"
                                    : "cannot open it");
    }
    // A pipe or a device might never end.
    if (!S_ISREG(status.st_mode)) {
        return Problem{S_ISDIR(status.st_mode) ? "it is a directory" : "it is not a regular file"};
    }
    const auto too_large = [this] {
        return Problem{fmt::format("it is too large; map takes at most {}", format_size(largest))};
    };
    if (static_cast<std::size_t>(status.st_size) > largest) return too_large();
    const Fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    if (!file) return system_problem("cannot open it");
    auto bytes = read_all(file.get(), largest);
    if (bytes && bytes->size() > largest) return too_large();
    if (!bytes || !textual) return bytes;

    if (bytes->ends_with('\n')) bytes->pop_back();
    if (raw) return bytes;
    if (starts_as_utf16(*bytes)) {
        return Problem{"it is UTF-16; convert it to UTF-8, as with iconv"};
    }
    return std::string(without_bom_and_cr(*bytes));
}

}  // namespace procpool::cli
