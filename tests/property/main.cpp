// Checks the pool's rules under random events: pool-property [STEPS [SEED]].

#include <fmt/format.h>
#include <rapidcheck.h>

#include <cstdlib>

#include "world.hpp"

namespace procpool::pool {

void showValue(const Step& step, std::ostream& out) {
    out << static_cast<int>(step.kind) << '/' << step.pick;
}

namespace {

rc::Gen<unsigned> picks() { return rc::gen::resize(100, rc::gen::inRange(0U, 100'000U)); }

rc::Gen<Step> steps() {
    using enum Step::Kind;
    const auto kinds = rc::gen::weightedElement<Step::Kind>(
        {{250, checkout}, {15, pipeline}, {15, pause},  {10, urge},   {60, retry},
         {60, reply},     {10, outgrow},  {10, doubt},  {10, desert}, {20, give_up},
         {10, replace},   {200, checkin}, {200, ready}, {120, exit},  {150, pass_time},
         {20, cancel},    {50, crash},    {15, retire}, {10, resize}, {15, reload},
         {30, hand_back}, {15, hurry},    {1, stop}});
    return rc::gen::construct<Step>(kinds, picks());
}

bool check(std::size_t wanted_steps, const std::string& seed) {
    constexpr std::size_t longest = 400;
    // A run is a quarter of the longest, on average.
    const auto parameters = fmt::format("seed={} max_size={} max_success={}", seed, longest,
                                        wanted_steps * 42 / 10 / longest);
    ::setenv("RC_PARAMS", parameters.c_str(), 1);
    std::size_t taken = 0;
    const bool passed = rc::check("the pool keeps its rules", [&] {
        World world(*picks());
        try {
            for (const Step& step : *rc::gen::container<std::vector<Step>>(steps())) {
                world.take(step);
                ++taken;
            }
            world.wind_down();
        } catch (const std::logic_error& broken) {
            RC_FAIL(fmt::format("broken: {}{}", broken.what(), world.story().substr(0, 4000)));
        }
    });
    fmt::print("{} random steps\n", taken);
    return passed;
}

}  // namespace
}  // namespace procpool::pool

int main(int argc, char** argv) {
    const std::size_t steps = argc > 1 ? std::strtoull(argv[1], nullptr, 10) : 300'000;
    return procpool::pool::check(steps, argc > 2 ? argv[2] : "1") ? EXIT_SUCCESS : EXIT_FAILURE;
}
