#pragma once

#include "io/watch.hpp"
#include "worker/launching/launch.hpp"
#include "worker/launching/streams.hpp"
#include "worker/speaking/outgoing.hpp"
#include "worker/speaking/pipe_width.hpp"
#include "worker/speaking/quick_reads.hpp"

namespace procpool::worker {

// The pipe into a stdio worker and the pipe out of it. It knows nothing of what the bytes mean.
class Channel : Pinned {
public:
    enum class End { input, output };

    class Listener {
    public:
        // How much to read at once. After 0, the output stays in its pipe until `listen`.
        [[nodiscard]] virtual std::size_t appetite() const = 0;
        virtual void on_output(std::string_view bytes) = 0;
        virtual void on_all_written() {}
        // The worker has closed its side.
        virtual void on_closed(End end) = 0;

    protected:
        ~Listener() = default;
    };

    Channel(io::Loop& loop, Listener& listener);

    Outcome open(const config::PoolSettings& settings, Launch& launch);
    Streams release() { return {input_.release(), output_.release()}; }

    Outgoing& outgoing() { return outgoing_; }
    [[nodiscard]] const Outgoing& outgoing() const { return outgoing_; }
    // Writes what is outgoing, now and whenever there is room.
    void write();
    // Writes only its start, and says how much that was.
    std::size_t write_first(std::size_t most);
    // What is outgoing is never written.
    void stop_writing();
    void close_input() { input_.close(); }
    // Whether the worker may have had a part of what was dropped. The end of its input would pass
    // for the rest.
    [[nodiscard]] bool cut_short() const { return cut_short_; }

    // How far the worker has read, as a place in `outgoing`.
    [[nodiscard]] std::uint64_t read_so_far() const;
    // Whether no process has the other end of the input any more.
    [[nodiscard]] bool has_no_reader() const;
    // How far it can ever read: something that left its group may still have the pipe.
    [[nodiscard]] std::uint64_t read_at_most() const;

    void listen() { output_.want({.read = true}); }
    // Gives the listener all that the worker has written so far.
    void drain();
    // One read, which the listener does not get.
    std::string take(std::size_t most);

    // -1 once it is closed.
    [[nodiscard]] int fd(End end) const { return (end == End::input ? input_ : output_).fd(); }

    // See runner_memory.hpp. Most workers have none.
    [[nodiscard]] const Fd& memory() const { return memory_; }

private:
    std::size_t read();
    void end_output();

    Listener& listener_;
    io::Watch input_;
    io::Watch output_;
    Fd memory_;
    PipeWidth input_width_;
    PipeWidth output_width_;
    Outgoing outgoing_;
    QuickReads quick_reads_;
    bool cut_short_ = false;
    bool confined_ = false;
};

}  // namespace procpool::worker
