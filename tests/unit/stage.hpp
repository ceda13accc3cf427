#pragma once

#include <fmt/format.h>

#include <csignal>

#include "io/transfer.hpp"
#include "unit/loop_driver.hpp"
#include "worker/launching/streams.hpp"
#include "worker/speaking/loop_worker.hpp"

namespace procpool::worker {

// A stdio worker with real pipes and no process. The test plays the program, and reads what the
// observer heard.
class Stage : Observer {
public:
    using Heard = std::vector<std::string>;

    Stage() { std::signal(SIGPIPE, SIG_IGN); }
    virtual ~Stage() = default;

    void start(protocol::Framing::Kind kind) {
        settings.framing.kind = kind;
        Identity identity{std::make_shared<Program>(settings, std::make_unique<Wings>(*this))};
        worker::Observer& self = *this;
        worker =
            settings.framing.delimited()
                ? std::make_unique<LoopWorker>(host_, self, identity, std::make_unique<Eyes>(*this))
                : StdioWorker::make(host_, self, identity);
        REQUIRE(worker->start());
        process_->on_executed();
        settle();
    }

    // What a test asks for. Each call is known by its number, from 1.
    struct Wish {
        std::string request;
        std::optional<Duration> timeout{};
        bool streams = false;
        std::string about{};
    };
    void call(Wish wish) {
        const auto made = std::make_shared<Caller>(*this, std::move(wish));
        calls_.push_back(made);
        worker->send(made, io::now());
    }
    Call& numbered(std::size_t number) { return *calls_.at(number - 1); }

    // ---- As the program

    std::string read() {
        run_until(loop_, [this] { return unread_bytes(input().get()) > 0; });
        seen = Seen::busy;
        return std::string(io::Chunk(input().get()).bytes());
    }
    void write(std::string_view bytes) {
        write_all((launch_.answers ? launch_.answers : launch_.output).get(), bytes);
        settle();
    }
    void exit(int status) {
        launch_ = {};
        process_->on_exit({.status = status});
    }
    [[nodiscard]] bool has_input() {
        settle();
        return unread_bytes(input().get()) > 0;
    }

    // ---- As the observer

    // All that was heard since the last time, once that is so many things.
    Heard hear(std::size_t count) {
        run_until(loop_, [&] { return heard_.size() >= count; });
        settle();
        return std::exchange(heard_, {});
    }

    config::PoolSettings settings = patient_settings();
    Seen seen = Seen::waiting;
    // If set, the next survey ends only when the test calls `end_survey`.
    bool holds_next_survey = false;
    void end_survey() { std::exchange(held_survey_, {})(); }

private:
    struct Caller final : Call, Call::Listener {
        Caller(Stage& its_stage, Wish wish) : stage(its_stage), bytes(std::move(wish.request)) {
            request = bytes;
            timeout = wish.timeout;
            streams = wish.streams;
            about_json = std::move(wish.about);
            listener = this;
        }
        void note(const std::string& what) const {
            stage.heard_.push_back(fmt::format("{} {}", number, what));
        }
        void on_begun(Time /*now*/) override {}
        void on_part(std::string part) override { note("part " + part); }
        void on_answer(Answer answer) override {
            note(answer ? "reply " + answer->bytes + answer->type : one_line(answer.problem()));
        }
        void on_given_up(const Failure& failure) override {
            note(std::string(name(failure.code)));
            stage.worker->abandon(*this);
        }
        void on_dropped() override { note("dropped"); }
        void on_stuck() override { note("stuck"); }

        Stage& stage;
        std::string bytes;
    };
    struct Nobody final : Leader {
        [[nodiscard]] pid_t pid() const override { return 0; }
    };
    struct Wings final : Origin {
        explicit Wings(Stage& its_stage) : stage(its_stage) {}
        Result<std::unique_ptr<Leader>> start(Launch launch, const KillPipes& /*kill_pipes*/,
                                              Leader::Observer& observer) override {
            stage.launch_ = std::move(launch);
            stage.process_ = &observer;
            return std::unique_ptr<Leader>(std::make_unique<Nobody>());
        }
        Stage& stage;
    };
    struct Eyes final : ReadWatch {
        explicit Eyes(Stage& its_stage) : stage(its_stage) {}
        [[nodiscard]] Seen look() const override { return stage.seen; }
        io::Background::Job survey(pid_t /*leader*/, StreamNames /*streams*/, Done done) override {
            const bool waits = stage.seen == Seen::waiting;
            const Survey found{.seen = stage.seen,
                               .waits = std::vector<Wait>(waits ? 1 : 0),
                               .plain = waits,
                               .running = !waits};
            if (std::exchange(stage.holds_next_survey, false)) {
                stage.held_survey_ = [found, done = std::move(done)] { done(found); };
                return {};
            }
            return stage.host_.surveys.run([found] { return Survey(found); }, std::move(done));
        }
        Stage& stage;
    };

    static config::PoolSettings patient_settings() {
        config::PoolSettings patient;
        patient.framing.max_reply = 16;
        patient.call_timeout = patient.drain_timeout = forever;
        return patient;
    }

    [[nodiscard]] const Fd& input() const {
        return launch_.requests ? launch_.requests : launch_.input;
    }
    void settle() {
        for (int turn = 0; turn < 8; ++turn) uv_run(&loop_.raw(), UV_RUN_NOWAIT);
    }

    void on_ready() override {}
    void on_tended() override {}
    void on_doubt(Reason reason) override { heard_.emplace_back(name(reason)); }
    void on_hint(const std::string& hint) override { heard_.push_back("hint " + hint); }
    void on_fault(Fault fault) override {
        heard_.emplace_back(name(fault.reason));
        for (const auto& call : calls_) {
            if (std::exchange(call->unread, false)) call->note("unread " + call->bytes);
        }
    }
    void on_gone(Fault fault) override { on_fault(std::move(fault)); }

    io::Loop loop_;
    io::Log log_{false};
    Host host_{loop_, log_, std::move(*Launcher::load(1024))};
    Launch launch_;
    Leader::Observer* process_ = nullptr;
    std::vector<std::shared_ptr<Caller>> calls_;
    Heard heard_;
    io::Callback held_survey_;

public:
    std::unique_ptr<StdioWorker> worker;  // Last, since it needs the loop.
};

}  // namespace procpool::worker
