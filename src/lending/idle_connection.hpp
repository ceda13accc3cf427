#pragma once

#include <list>

namespace procpool::lending {

class Member;

// A connection to a server that its client keeps between two requests, while it holds no worker.
// The server's Member lists it, and closes it when the place is needed.
class IdleConnection {
public:
    // It must call `wake`.
    virtual void close_idle() = 0;

protected:
    ~IdleConnection() { wake(); }

    void rest_at(Member& member);
    // It is idle no more.
    void wake();
    // Null unless it is idle.
    [[nodiscard]] const Member* idle_at() const { return member_; }

private:
    Member* member_ = nullptr;
    std::list<IdleConnection*>::iterator place_;
};

}  // namespace procpool::lending
