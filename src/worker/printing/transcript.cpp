#include "worker/printing/transcript.hpp"

#include <string>

namespace procpool::worker {

// Only the lines at either end can be parts of longer ones. Those between are passed on together.
void Transcript::feed(std::string_view bytes) {
    const auto pass = [this](std::string_view line) { reader_.on_lines(std::string(line) + '\n'); };
    const std::size_t first_end = bytes.find('\n') + 1;
    const std::size_t last_end = bytes.rfind('\n') + 1;
    splitter_.feed(bytes.substr(0, first_end), pass);
    if (last_end > first_end) reader_.on_lines(bytes.substr(first_end, last_end - first_end));
    splitter_.feed(bytes.substr(last_end), pass);
}

void Transcript::finish() {
    splitter_.finish([this](std::string_view line) { reader_.on_lines(std::string(line) + '\n'); });
}

}  // namespace procpool::worker
