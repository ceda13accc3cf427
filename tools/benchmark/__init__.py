"""The benchmark behind tools/bench.

`measures` holds one module per question asked, `programs` what the peers and workers run, and the
modules here start servers, load them and report.
"""
