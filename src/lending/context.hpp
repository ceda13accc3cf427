#pragma once

#include "io/edges.hpp"
#include "lending/keeping/keeper.hpp"
#include "lending/leases.hpp"
#include "lending/pools.hpp"

namespace procpool::lending {

// What every door works with. The supervisor owns it all.
struct Context {
    io::Loop& loop;
    io::Edges& edges;
    io::Log& log;
    Pools& pools;
    Budget& budget;
    Leases& leases;
    Keeper& keeper;
};

}  // namespace procpool::lending
