#pragma once

#include <string>
#include <vector>

#include "base/programs.hpp"

// Looks on the disk for what the policy says in words. All results are absolute paths.
namespace procpool::sandbox {

// As in a script for `sh -c`, or in --config=FILE.
std::vector<std::string_view> words_in(std::string_view text);

// With no `.` and no final slash. Links in it are not followed.
std::string absolute_name(const std::filesystem::path& path);

// The files that a command names, and the installations of the interpreters among them. Never a
// folder that may hold something else, such as a project's or a home.
std::vector<std::string> needed_by(const std::vector<std::string>& command,
                                   const ProgramSearch& search);

// The fewest paths that cover what everyone may read of a file or folder. They leave out
// `hidden`, even if it is made later, and copies with names such as NAME~ and NAME.1.
std::vector<std::string> public_part_of(const std::string& path,
                                        const std::vector<std::string>& hidden = {});

// With links followed, as far as the path exists.
std::string real_name(const std::string& path);

// Whether `path` is `folder` or lies in it, once links have been followed. It need not exist.
bool contains_path(const std::string& folder, const std::string& path);

// Whether one who can write to `folder` can make `path` lead elsewhere: a name on the way to it,
// through any links, is in that folder.
bool can_redirect(const std::string& folder, const std::string& path);

}  // namespace procpool::sandbox
