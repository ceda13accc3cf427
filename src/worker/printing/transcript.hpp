#pragma once

#include <string_view>

#include "io/transfer.hpp"
#include "protocol/line_splitter.hpp"

namespace procpool::worker {

// Turns one stream of a worker's output into whole lines for the log.
class Transcript {
public:
    class Reader {
    public:
        // Each line ends in a newline. There may be very many.
        virtual void on_lines(std::string_view lines) = 0;
        // Whether it looks at each line, which takes time.
        [[nodiscard]] virtual bool studies_lines() const = 0;

    protected:
        ~Reader() = default;
    };

    explicit Transcript(Reader& reader) : reader_(reader) {}

    void feed(std::string_view bytes);
    // Takes what is left as a line, though it has no end.
    void finish();
    // How much to feed in one turn of the loop.
    [[nodiscard]] std::size_t portion() const {
        return reader_.studies_lines() ? 4096 : io::Chunk::capacity;
    }

private:
    Reader& reader_;
    protocol::LineSplitter splitter_;
};

}  // namespace procpool::worker
