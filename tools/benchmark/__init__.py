"""The benchmark behind tools/bench.

`measures` holds a module for each subject, and `programs` what the peers and workers run. A measure
gets a `rig`, starts `servers`, puts `load` on them or talks `resp` to them, and yields `results`.
`table`, `overview` and `plot` show those. The package `rigging`, beside this one, starts, ends and
reads the processes.
"""
