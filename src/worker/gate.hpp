#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "base/time.hpp"
#include "worker/sighting.hpp"

namespace procpool::worker {

// The one rule for a loop worker: it gets a request only when it is seen to wait for one, and has
// written nothing since its last reply. So a stray line can spoil the reply of the call that caused
// it, but never shifts another's. This has no clock and does no I/O.
//
// When a wait ends in `open`, the owner first takes all that the worker has written. Unless that
// was a fault, it may then pass on the replies that are held, or send the next requests.
class Gate {
public:
    // What output would be, if it came now.
    enum class Output {
        banner,
        reply,
        surplus,  // The replies that are held are complete, so one of them is not what it seemed.
        stray,    // No reply is due or held.
    };
    enum class Verdict { await_more, release, hold };
    enum class Step { open, look, survey, wait };
    // What it proves that the worker is seen to wait. The first wait after a reply decides.
    enum class Trust {
        undecided,
        sure,    // That it has finished.
        unsure,  // Little: it has an event loop, or another thread does the work.
        blind,   // It is never seen to, so the gate stays open.
    };

    // Replies that carry a nonce cannot shift, so then only the banner is kept out.
    explicit Gate(bool replies_are_named) : named_(replies_are_named) {}

    // ---- What passes between us and the worker

    [[nodiscard]] Output output() const { return output_; }
    // A lone reply is released at once, unless `hold`.
    void on_requests(std::size_t count, bool hold);
    Verdict on_reply();
    // The last reply was a banner, after all.
    void on_retraction();
    void on_release();
    // What comes next goes to a gateway's client, which checks no nonce.
    void on_connection() { named_ = false; }
    // Whether the replies so far may be released, now that the worker has gone.
    [[nodiscard]] bool believes(bool exited_cleanly, std::size_t requests_read) const {
        return exited_cleanly && replies_ == requests_read;
    }

    // ---- Waiting until it waits

    // After `patience`, it gives up on a worker that is not known to wait in a plain read.
    Step begin_wait(Time now, Duration patience);
    Step on_look(Seen seen, Time now);
    Step on_survey(const Sighting& sighting, Time now);
    // After `wait`, how long until the next look.
    [[nodiscard]] Duration delay(Time now) const;

    [[nodiscard]] Trust trust() const { return trust_; }
    [[nodiscard]] bool guards() const {
        return trust_ != Trust::blind && !(named_ && output_ != Output::banner);
    }
    // How the last wait ended: the worker was in a plain read, in some other wait, or not seen.
    [[nodiscard]] bool saw_plain_read() const { return plain_; }
    [[nodiscard]] bool saw_it_wait() const { return seen_at_ > Time::min(); }

private:
    struct Wait {
        Time began{};
        Duration patience{};
        Duration next_survey{};
        Duration last_stir{};
        int naps = 0;
        std::string last_nap{};
        Seen last_look = Seen::unknown;
    };

    void learn(const Sighting& sighting);
    bool is_in_vain(const Sighting& sighting, Duration waited);

    bool named_;
    Output output_ = Output::banner;
    std::size_t requests_ = 0;
    std::size_t replies_ = 0;
    bool hold_ = false;

    Trust trust_ = Trust::undecided;
    bool plain_ = false;  // It was last seen in a plain read, so it can be waited for without end.
    Time seen_at_ = Time::min();  // Since the last request.
    pid_t writer_ = 0;            // The thread that should write the replies.
    Written written_;             // When it was last seen to wait.
    Wait wait_;
};

}  // namespace procpool::worker
