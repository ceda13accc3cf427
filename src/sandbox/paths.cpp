#include "sandbox/paths.hpp"

#include <algorithm>
#include <deque>
#include <fstream>
#include <set>

#include "base/languages.hpp"

namespace procpool::sandbox {
namespace {

namespace fs = std::filesystem;

bool has(const fs::path& path) {
    std::error_code ignored;
    return fs::exists(path, ignored);
}

std::string start_of(const fs::path& file) {
    std::string text(1024, '\0');
    std::ifstream stream(file);
    stream.read(text.data(), static_cast<std::streamsize>(text.size()));
    return text.substr(0, static_cast<std::size_t>(stream.gcount()));
}

bool is_interpreter(const fs::path& program) {
    const std::string name = program.filename();
    const std::string stem = name.substr(0, name.find_first_of("0123456789"));
    return std::ranges::count(split("python pypy ruby node R Rscript perl php java", ' '), stem) >
           0;
}

bool is_javascript(const fs::path& file) {
    const Language* language = language_of(file.native());
    return language != nullptr && language->interpreter == "node";
}

class Finder {
public:
    explicit Finder(const ProgramSearch& search) : search_(search) {}

    void add_word(std::string_view word) {
        std::error_code ignored;
        if (const auto program = search_.find(word)) add_program(*program);
        if (const fs::path file = search_.cwd / word; fs::is_regular_file(file, ignored)) {
            add(file);
            if (is_javascript(file)) add_packages(file);
        }
    }

    [[nodiscard]] std::vector<std::string> found() const { return {found_.begin(), found_.end()}; }

private:
    void add(const fs::path& path) {
        if (has(path)) found_.insert(absolute_name(path));
    }

    void add_parts(const fs::path& folder, std::string_view parts) {
        for (const std::string_view part : split(parts, ' ')) add(folder / part);
    }

    // The program in a virtual environment is a link, or a script, that leads to another.
    void add_program(const fs::path& program) {
        std::error_code error;
        const fs::path folder = fs::canonical(program.parent_path(), error);
        if (!is_program(program) || !programs_.insert(folder / program.filename()).second) return;
        add(program);
        add_installation(folder, program);
        if (const fs::path target = fs::read_symlink(program, error); !error) {
            return add_program(folder / target);
        }
        const std::string start = start_of(program);
        if (!start.starts_with("#!")) return;
        for (const auto word : words_in(std::string_view(start).substr(2, start.find('\n') - 2))) {
            if (const auto interpreter = search_.find(word)) add_program(*interpreter);
        }
    }

    void add_installation(const fs::path& folder, const fs::path& program) {
        const fs::path prefix = folder.parent_path();
        if (folder.filename() == "shims" && has(prefix / "versions")) add(prefix);  // As pyenv's.
        if (folder.filename() != "bin") return;
        if (has(prefix / "conda-meta")) add(prefix);
        // A project's own folder may be the environment, so this names its parts.
        if (has(prefix / "pyvenv.cfg")) {
            add_parts(prefix, "bin lib lib64 include share pyvenv.cfg");
            add_base_python(prefix / "pyvenv.cfg");
        }
        if (is_interpreter(program)) add_parts(prefix, "lib lib64");
    }

    // An environment that was made with --copies has no link to it.
    void add_base_python(const fs::path& settings) {
        constexpr std::string_view key = "home = ";
        const std::string text = start_of(settings);
        for (const std::string_view line : split(text, '\n')) {
            if (line.starts_with(key))
                add_program(fs::path(trim(line.substr(key.size()))) / "python3");
        }
    }

    // Node's counterpart of a virtual environment. package.json says how to read the file.
    void add_packages(const fs::path& script) {
        std::error_code ignored;
        for (fs::path folder = fs::canonical(script, ignored); folder.has_relative_path();) {
            folder = folder.parent_path();
            // Anyone could have put a link of that name into /tmp.
            const fs::perms may = fs::status(folder, ignored).permissions();
            if ((may & fs::perms::others_write) != fs::perms::none) continue;
            add_parts(folder, "node_modules package.json");
        }
    }

    const ProgramSearch& search_;
    std::set<fs::path> programs_;
    std::set<std::string> found_;
};

// True if all of it is public. A link needs no rule, since what it leads to decides.
bool collect_public(const fs::path& path, const fs::file_status& status,
                    const std::vector<std::string>& hidden, std::vector<std::string>& parts) {
    const auto names_it = [&](const std::string& name) {
        const std::string& text = path.native();
        return text.starts_with(name) && (text == name || contains("~.-", {&text[name.size()], 1}));
    };
    const auto lies_within = [&](const auto& name) {
        return name.starts_with(path.native() + "/");
    };
    if (std::ranges::any_of(hidden, names_it)) return false;
    const auto everyone = [&](fs::perms may) { return (status.permissions() & may) == may; };
    if (!fs::is_directory(status)) {
        if (!fs::is_regular_file(status) || !everyone(fs::perms::others_read)) return false;
        parts.push_back(path);
        return true;
    }
    if (!everyone(fs::perms::others_exec)) return false;
    const std::size_t before = parts.size();
    bool whole = everyone(fs::perms::others_read) && std::ranges::none_of(hidden, lies_within);
    std::error_code error;
    std::error_code gone;
    for (fs::directory_iterator entry(path, error), end; !error && entry != end;
         entry.increment(error)) {
        if (entry->is_symlink(gone)) continue;
        whole = collect_public(*entry, entry->symlink_status(gone), hidden, parts) && whole;
    }
    if (!whole || error) return false;
    parts.resize(before);
    parts.push_back(path);
    return true;
}

}  // namespace

std::vector<std::string_view> words_in(std::string_view text) {
    constexpr std::string_view between = " \t\r\n=;&|<>()'\"";
    std::vector<std::string_view> words;
    for (std::size_t at = 0;
         (at = text.find_first_not_of(between, at)) != std::string_view::npos;) {
        words.push_back(text.substr(at, text.find_first_of(between, at) - at));
        at += words.back().size();
    }
    return words;
}

std::string absolute_name(const fs::path& path) {
    std::error_code ignored;
    fs::path name;
    for (const fs::path& part : fs::absolute(path, ignored)) {
        // Or else the way to a folder above would seem to lead through the one below.
        if (part == "..") name = fs::canonical(name / part, ignored);
        if (part != ".." && part != "." && !part.empty()) name /= part;
    }
    return name;
}

std::vector<std::string> needed_by(const std::vector<std::string>& command,
                                   const ProgramSearch& search) {
    Finder finder(search);
    for (const std::string& argument : command) {
        finder.add_word(argument);
        for (const std::string_view word : words_in(argument)) finder.add_word(word);
    }
    return finder.found();
}

std::vector<std::string> public_part_of(const std::string& path,
                                        const std::vector<std::string>& hidden) {
    std::error_code ignored;
    std::vector<std::string> parts;
    collect_public(path, fs::status(path, ignored), hidden, parts);
    return parts;
}

std::string real_name(const std::string& path) {
    std::error_code ignored;
    return fs::weakly_canonical(fs::absolute(path, ignored), ignored);
}

bool contains_path(const std::string& folder, const std::string& path) {
    std::error_code ignored;
    const fs::path outer = fs::canonical(folder, ignored);
    const fs::path inner = real_name(path);
    return !outer.empty() && std::ranges::mismatch(outer, inner).in1 == outer.end();
}

bool can_redirect(const std::string& folder, const std::string& path) {
    constexpr int most_links = 40;  // The kernel follows no more.
    std::error_code error;
    const fs::path whole = fs::absolute(path, error);
    std::deque<fs::path> ahead(whole.begin(), whole.end());
    fs::path reached;
    for (int links = 0; !ahead.empty() && links <= most_links;) {
        const fs::path name = std::move(ahead.front());
        ahead.pop_front();
        if (name.empty() || name == ".") continue;
        if (name != "/" && contains_path(folder, reached)) return true;
        const fs::path target = fs::read_symlink(reached / name, error);
        if (error) {
            reached /= name;
        } else {
            ahead.insert(ahead.begin(), target.begin(), target.end());
            ++links;
        }
    }
    return !ahead.empty();
}

}  // namespace procpool::sandbox
