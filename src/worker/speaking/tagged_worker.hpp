#pragma once

#include "protocol/tagged.hpp"
#include "worker/speaking/message_room.hpp"
#include "worker/speaking/stdio_worker.hpp"

namespace procpool::worker {

// Under `tagged` framing, a worker says when it is ready and where each answer ends, so nothing has
// to be guessed. Each answer names its call.
//
// A runner that answers in turn is also sent calls `ahead`. Before it begins one, it looks at a
// number in the shared memory, and says `skipped` if the call has been withdrawn. It does that
// after it has written the last answer. So once the number is set and all answers have been read,
// only the first unanswered call can still begin.
class TaggedWorker final : public StdioWorker {
public:
    TaggedWorker(Host& host, Observer& observer, Identity identity);

    [[nodiscard]] bool takes_parameters() const override { return greeting_.parameters; }
    [[nodiscard]] bool cancels() const override { return true; }
    [[nodiscard]] bool answers_in_turn() const override { return in_turn_; }
    void recall() override;

private:
    using Step = protocol::TaggedReader::Step;

    [[nodiscard]] bool awaits_greeting() const override { return !greeted_; }
    [[nodiscard]] StackQuestion stack_question() const override;
    void conclude(const Exit& exit, Fault& fault) override;
    Duration hang_up(bool healthy) override;
    void discard() override;
    void withdraw_calls_ahead();
    void take_earlier_answers() override;
    void begin(CallNumber first) override;
    void write_call(Call& call);
    void tell(const Call& call, Notice notice) override;

    [[nodiscard]] std::size_t appetite() const override {
        return paused() ? 0 : io::Chunk::capacity;
    }
    void on_output(std::string_view bytes) override;
    void take_greeting(Step step, std::string_view rest);
    void take_message(Step step);
    void take_answer(Call& call, Step step, std::string bytes);
    void take_reply_from_memory(Call& call, std::string_view length);
    void take_part(Call& call, std::string bytes);
    void end_call(Call& call, Answer answer);
    [[nodiscard]] Answer judge(Call& call, Step step, std::string bytes);

    protocol::TaggedReader reader_;
    protocol::Greeting greeting_;
    bool greeted_ = false;
    bool in_turn_ = false;
    MessageRoom room_;
    io::Deferred write_soon_;
    io::Deferred recall_soon_;
};

}  // namespace procpool::worker
