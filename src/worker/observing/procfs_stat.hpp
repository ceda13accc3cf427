#pragma once

#include <fmt/format.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <vector>

#include "base/fd.hpp"
#include "base/text.hpp"

// What the other files of this folder read /proc with.
namespace procpool::worker {

inline std::uint64_t number(std::string_view text) {
    return std::strtoull(text.data(), nullptr, 10);
}

// /proc/PID/stat, with fields numbered as in proc(5).
class Stat {
public:
    enum Field {
        parent = 4,
        group = 5,
        flags = 9,
        threads = 20,
        start_time = 22,
        virtual_bytes = 23,
        resident_pages = 24,
        pending = 31
    };

    explicit Stat(pid_t pid) : Stat(fmt::format("/proc/{}/stat", pid)) {}
    explicit Stat(const std::string& path) : Stat(Fd(::open(path.c_str(), O_RDONLY | O_CLOEXEC))) {}
    explicit Stat(const Fd& file) {
        if (!file || ::pread(file.get(), text_.data(), text_.size() - 1, 0) <= 0) return;
        // The second field is the name, in parentheses, and may hold anything.
        const std::string_view text = text_.data();
        fields_ = split(text.substr(text.rfind(')') + 1), ' ');
    }
    explicit operator bool() const { return fields_.size() > pending; }
    std::uint64_t operator[](Field field) const { return number(fields_[field - 2]); }
    [[nodiscard]] std::uint64_t resident_bytes() const {
        static const auto page_size = static_cast<std::uint64_t>(::sysconf(_SC_PAGESIZE));
        return *this ? (*this)[resident_pages] * page_size : 0;
    }

    // These are of the first thread only.
    [[nodiscard]] bool exiting() const { return ((*this)[flags] & 0x4U) != 0; }  // PF_EXITING
    [[nodiscard]] bool zombie() const { return fields_[1] == "Z"; }
    [[nodiscard]] bool stopped() const { return fields_[1] == "T"; }
    [[nodiscard]] bool at_work() const { return fields_[1] == "R" || fields_[1] == "D"; }

private:
    std::array<char, 1024> text_{};
    std::vector<std::string_view> fields_;
};

// False if the directory could not be read.
template <class Visit> bool for_each_entry(const std::filesystem::path& directory, Visit visit) {
    std::error_code error;
    for (std::filesystem::directory_iterator entry(directory, error), end; !error && entry != end;
         entry.increment(error)) {
        visit(entry->path());
    }
    return !error;
}

inline std::vector<pid_t> thread_ids(pid_t pid) {
    std::vector<pid_t> threads;
    for_each_entry(fmt::format("/proc/{}/task", pid), [&](const std::filesystem::path& path) {
        threads.push_back(static_cast<pid_t>(number(path.filename().native())));
    });
    return threads;
}

}  // namespace procpool::worker
