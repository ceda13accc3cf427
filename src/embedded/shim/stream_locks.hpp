#pragma once

// In a program that has ever had a second thread, glibc's fork unlocks every stdio stream. But the
// fork returns into a function such as fgets, which unlocks its stream again. That spoils the
// lock's count, and the next other thread to use the stream would wait for ever.
namespace procpool::worker::shim {

// In the template.
void note_stream_locks();
// In a fork, whose one thread has the same identity.
void restore_stream_locks();

}  // namespace procpool::worker::shim
