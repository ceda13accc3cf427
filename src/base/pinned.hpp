#pragma once

namespace procpool {

// A base for objects whose address others keep, and which therefore neither move nor copy.
class Pinned {
public:
    Pinned(const Pinned&) = delete;
    Pinned& operator=(const Pinned&) = delete;

protected:
    Pinned() = default;
    ~Pinned() = default;
};

}  // namespace procpool
