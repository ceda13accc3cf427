#include <sys/mman.h>
#include <sys/stat.h>

#include <cstring>
#include <vector>

#include "worker/speaking/message_room.hpp"

namespace procpool::worker {
namespace {

using runner_memory::Control;
using runner_memory::control_start;
using runner_memory::message_start;

constexpr Duration longest_disuse = 1s;
constexpr std::size_t room_step = 64 * kibibyte;

void* map_part(const Fd& file, std::size_t start, std::size_t size) {
    void* address = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(),
                           static_cast<off_t>(start));
    return address == MAP_FAILED ? nullptr : address;
}

}  // namespace

void MessageRooms::release_idle() {
    for (MessageRoom* room : std::vector(open.begin(), open.end())) room->release_if_idle();
}

MessageRoom::MessageRoom(io::Loop& loop, MessageRooms& all, const Fd& file,
                         std::function<bool()> idle)
    : all_(all), file_(file), idle_(std::move(idle)), unused_(loop, [this] {
          release_if_idle();
          if (size_ > 0) unused_.set_after(longest_disuse);
      }) {}

MessageRoom::~MessageRoom() {
    release();
    if (control_ != nullptr) ::munmap(control_, sizeof *control_);
}

bool MessageRoom::open() {
    struct stat file {};
    if (control_ != nullptr) return true;
    if (::fstat(file_.get(), &file) != 0 || file.st_size < off_t{message_start}) return false;
    largest_ = static_cast<std::size_t>(file.st_size) - message_start;
    control_ = static_cast<Control*>(map_part(file_, control_start, sizeof(Control)));
    return control_ != nullptr;
}

bool MessageRoom::put(std::string_view request) {
    expect(request.size());
    if (request.size() < smallest_message || request.size() > size_) return false;
    std::memcpy(bytes_, request.data(), request.size());
    return true;
}

// Fresh pages are slower than a pipe, so a worker's first large message makes no room.
void MessageRoom::expect(std::size_t size) {
    if (size < smallest_message || !std::exchange(seen_large_, true)) return;
    if (size > size_) grow(size);
    unused_.set_after(longest_disuse);
}

std::optional<std::string> MessageRoom::take(std::size_t size) {
    if (size > size_) return std::nullopt;
    unused_.set_after(longest_disuse);
    return std::string(bytes_, size);
}

void MessageRoom::grow(std::size_t size) {
    if (!open() || size > largest_) return;
    size = std::min(largest_, (size + size / 8 + room_step) / room_step * room_step);
    void* bytes = !all_.may_grow(size - size_) ? MAP_FAILED
                  : size_ == 0                 ? map_part(file_, message_start, size)
                                               : ::mremap(bytes_, size_, size, MREMAP_MAYMOVE);
    if (bytes == MAP_FAILED || bytes == nullptr) return;
    bytes_ = static_cast<char*>(bytes);
    all_.open.insert(this);
    all_.bytes += size - std::exchange(size_, size);
    control_->room = size_;
}

void MessageRoom::release_if_idle() {
    if (idle_()) release();
}

void MessageRoom::release() {
    if (size_ == 0) return;
    control_->room = 0;
    ::madvise(bytes_, size_, MADV_REMOVE);
    ::munmap(bytes_, size_);
    all_.open.erase(this);
    all_.bytes -= std::exchange(size_, 0);
    seen_large_ = false;
}

}  // namespace procpool::worker
