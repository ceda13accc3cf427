#pragma once

#include <string>
#include <string_view>

namespace procpool {

// Bytes waiting to be written or parsed. Taking from the front costs constant time on average.
class ByteQueue {
public:
    [[nodiscard]] std::string_view view() const { return std::string_view(bytes_).substr(taken_); }
    [[nodiscard]] std::size_t size() const { return bytes_.size() - taken_; }
    [[nodiscard]] bool empty() const { return size() == 0; }
    // With the bytes that have been taken, but whose memory it still has. 0 if it is empty.
    [[nodiscard]] std::size_t held() const { return bytes_.size(); }

    void append(std::string_view bytes) { bytes_ += bytes; }
    // Like `append`, but a large string is not copied if it can be helped.
    void take(std::string&& bytes) {
        if (!empty() || bytes.size() <= kept_capacity) return append(bytes);
        bytes_ = std::move(bytes);
    }
    // For writers that append to a string.
    std::string& back() { return bytes_; }

    void consume(std::size_t count) {
        taken_ += count;
        if (taken_ < size()) return;
        if (bytes_.capacity() > kept_capacity) {
            // So that the end of a large message does not hold the memory of all of it.
            std::string(view()).swap(bytes_);
        } else {
            bytes_.erase(0, taken_);
        }
        taken_ = 0;
    }
    void clear() { consume(size()); }

    // Gives `parse` a view of the queue followed by `bytes`, and keeps what it leaves of that view.
    // If the queue is empty, the bytes that `parse` takes are never copied.
    template <class Parse> void parse_with(std::string_view bytes, Parse parse) {
        if (empty()) {
            parse(bytes);
            return append(bytes);
        }
        append(bytes);
        std::string_view rest = view();
        parse(rest);
        consume(size() - rest.size());
    }

private:
    static constexpr std::size_t kept_capacity = 2048;

    std::string bytes_;
    std::size_t taken_ = 0;
};

}  // namespace procpool
