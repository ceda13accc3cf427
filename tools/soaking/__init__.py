"""The soak test behind tools/soak.

`load` sets `client` and `chaos` on the supervisor that `rig` starts, whose `pools` run `worker`.
`ledger` judges what became of each request, and `audit` and `memory` what is left afterwards.
"""
