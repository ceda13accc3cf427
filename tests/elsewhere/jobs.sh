#!/bin/bash
# On a system with only Python, curl and an installed procpool: the quickstart, and the tests of
# preloading, the sandbox, kill -9 and the Python package. An argument is for pytest's -k.
set -euo pipefail
cd /checkout
export PROCPOOL_BINARY=/usr/local/bin/procpool LANG=C.UTF-8

uname -srm
ldd --version | sed -n 1p
python3 --version
tools/quickstart $PROCPOOL_BINARY >/dev/null
cd tests/e2e
python3 -m pytest -q --tb=short preload/test_preload.py pools/test_processes.py \
    sandbox/test_worker_limits.py sandbox/test_confinement.py clients/test_python.py -k "${1:-}"
echo "The trial passed."
