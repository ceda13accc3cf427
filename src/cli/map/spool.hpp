#pragma once

#include <sys/types.h>

#include <string>

#include "base/fd.hpp"
#include "base/units.hpp"

namespace procpool::cli {

// Output that cannot be printed yet. Calls that are running may bring far more than map should
// hold, and must not be lost, so what passes the limit waits in a temporary file.
class Spool {
public:
    static constexpr std::size_t most_in_memory = 64 * mebibyte;

    struct Piece {
        std::string bytes{};  // Empty if they are in the file.
        std::size_t size = 0;
        off_t offset = 0;
    };

    Piece keep(std::string bytes);
    // A piece can be taken only once. Throws Fatal.
    std::string take(Piece piece);

private:
    bool append_to_file(std::string_view bytes);

    std::size_t in_memory_ = 0;
    std::size_t in_file_ = 0;
    Fd file_;
};

}  // namespace procpool::cli
