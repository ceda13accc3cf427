#pragma once

#include "protocol/tagged.hpp"
#include "worker/speaking/stdio_worker.hpp"

namespace procpool::worker {

// Under `tagged` framing, a worker says when it is ready and where each answer ends, so nothing has
// to be guessed. Each answer names its call.
class TaggedWorker final : public StdioWorker {
public:
    TaggedWorker(Host& host, Observer& observer, Identity identity);

    [[nodiscard]] bool takes_parameters() const override { return greeting_.parameters; }
    [[nodiscard]] bool cancels() const override { return true; }

private:
    using Step = protocol::TaggedReader::Step;

    [[nodiscard]] bool awaits_greeting() const override { return !greeted_; }
    [[nodiscard]] StackQuestion stack_question() const override;
    void conclude(const Exit& exit, Fault& fault) override;
    void begin(CallNumber first) override;
    void tell(const Call& call, Notice notice) override;

    [[nodiscard]] std::size_t appetite() const override {
        return paused() ? 0 : io::Chunk::capacity;
    }
    void on_output(std::string_view bytes) override;
    void take_greeting(Step step, std::string_view rest);
    void take_message(Step step);
    void take_part(Call& call, std::string bytes);
    void end_call(Call& call, Answer answer);
    [[nodiscard]] Answer judge(Call& call, Step step, std::string bytes);

    protocol::TaggedReader reader_;
    protocol::Greeting greeting_;
    bool greeted_ = false;
    io::Deferred write_soon_;
};

}  // namespace procpool::worker
