#pragma once

// Makes a template of a program that knows nothing of procpool.
namespace procpool::worker::shim {

// Installs the handler of the freeze signal.
void await_freeze();

// True in every fork as well.
bool is_frozen();

}  // namespace procpool::worker::shim
