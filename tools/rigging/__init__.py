"""What the end-to-end tests, the soak and the benchmark share for running real processes.

`family` starts processes and finds all that is left of them, `signals` signals and ends them,
`procfs` reads what Linux says about them, and `waiting` waits for conditions and listeners.

tools/test-elsewhere runs the tests under Python 3.9, so this package must work there too.
"""
