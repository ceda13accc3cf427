"""The soak test behind tools/soak.

`load` sets `client`, `neighbour` and `chaos` on the supervisor that `rig` starts, whose `pools` run
`worker` or `function`. `ledger` judges what became of each request, `bystander` and `memory` what
the run cost, and `audit` what is left afterwards. The package `rigging`, beside this one, starts,
finds and signals the processes.

A new pool is an entry in `pools.POOLS`. A new kind of traffic is a method of `Client` and a row of
`load.TRAFFIC`; a run then fails unless it has happened.
"""
