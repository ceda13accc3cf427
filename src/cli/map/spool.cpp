#include "cli/map/spool.hpp"

#include <sysexits.h>

#include <cstdlib>

#include "base/socket_path.hpp"
#include "cli/command.hpp"

namespace procpool::cli {

Spool::Piece Spool::keep(std::string bytes) {
    const std::size_t size = bytes.size();
    // Without room on the disk, it is still better to pass the limit than to lose a reply.
    if (size > 0 && in_memory_ + size > most_in_memory && append_to_file(bytes)) {
        in_file_ += size;
        return {.size = size,
                .offset = ::lseek(file_.get(), 0, SEEK_CUR) - static_cast<off_t>(size)};
    }
    in_memory_ += size;
    bytes.shrink_to_fit();
    return {.bytes = std::move(bytes), .size = size};
}

bool Spool::append_to_file(std::string_view bytes) {
    if (!file_) {
        std::string path = temp_directory() + "/procpool-spool.XXXXXX";
        file_ = Fd(::mkostemp(path.data(), O_CLOEXEC));
        if (file_) ::unlink(path.c_str());
    }
    return file_ && write_all(file_.get(), bytes);
}

std::string Spool::take(Piece piece) {
    if (piece.bytes.size() == piece.size) {
        in_memory_ -= piece.size;
        return std::move(piece.bytes);
    }
    std::string bytes(piece.size, '\0');
    if (::pread(file_.get(), bytes.data(), piece.size, piece.offset) != std::ssize(bytes)) {
        throw Fatal(EX_IOERR, system_problem("cannot read a temporary file").message);
    }
    ::fallocate(file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, piece.offset,
                std::ssize(bytes));
    in_file_ -= piece.size;
    if (in_file_ == 0) file_.close();
    return bytes;
}

}  // namespace procpool::cli
