// libFuzzer's entry point. $FUZZ_TARGET names the target.

#include <algorithm>
#include <cstdint>
#include <cstdlib>

#include "base/invariant.hpp"
#include "targets.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    using namespace procpool;
    static const char* const name = std::getenv("FUZZ_TARGET");
    static const auto target =
        std::ranges::find(fuzz::targets(), name == nullptr ? "" : name, &fuzz::Target::name);
    invariant(target != fuzz::targets().end(), "FUZZ_TARGET names a target");
    invariant(target->holds({reinterpret_cast<const char*>(data), size}), "the property holds");
    return 0;
}
