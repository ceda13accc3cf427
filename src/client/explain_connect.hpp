#pragma once

#include <grp.h>
#include <pwd.h>
#include <sys/stat.h>

#include <filesystem>
#include <string>

#include "base/result.hpp"

namespace procpool::client {

// "user ada and group staff, with mode 0600". A name that cannot be found is given as its number.
inline std::string describe_owner(const struct stat& file) {
    std::string storage(65536, '\0');
    passwd user{};
    passwd* found_user = nullptr;
    ::getpwuid_r(file.st_uid, &user, storage.data(), storage.size(), &found_user);
    std::string text = "user ";
    text += found_user != nullptr ? user.pw_name : std::to_string(file.st_uid);

    group team{};
    group* found_team = nullptr;
    ::getgrgid_r(file.st_gid, &team, storage.data(), storage.size(), &found_team);
    text += " and group ";
    text += found_team != nullptr ? team.gr_name : std::to_string(file.st_gid);

    text += ", with mode 0";
    for (const unsigned shift : {6U, 3U, 0U}) text += std::to_string(file.st_mode >> shift & 7U);
    return text;
}

// Why `connect` failed with this error, and what to try.
inline std::string explain_connect(const std::string& socket, int error) {
    std::string text = system_problem("cannot connect to " + socket, error).message;
    if (error == ENOENT || error == ECONNREFUSED) return text + "; is `procpool serve` running?";
    if (error != EACCES) return text;

    struct stat found {};
    if (::stat(socket.c_str(), &found) == 0) {
        return text + "; the socket belongs to " + describe_owner(found) +
               (socket.ends_with(".admin")
                    ? "; only the supervisor's user can give this command"
                    : "; to let others in, serve with --socket-group and --socket-mode");
    }
    // The deepest directory that can be seen is the one that cannot be entered.
    for (std::filesystem::path path = socket; path.has_relative_path();) {
        path = path.parent_path();
        if (::stat(path.c_str(), &found) != 0) continue;
        return text + "; the directory " + path.string() + " belongs to " + describe_owner(found);
    }
    return text;
}

}  // namespace procpool::client
