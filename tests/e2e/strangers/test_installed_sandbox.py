"""Sandbox from the installed wheel, for a user who is not root."""
import os
import platform

import pytest
from confining import NOBODY, confining
from harness import BINARY, PYTHON, ROOT, SANITIZED

pytestmark = [pytest.mark.large,
              pytest.mark.skipif(SANITIZED, reason="a sanitized build is not for installing")]

EXAMPLES = r"""
import os, procpool
assert os.getuid() != 0 and "/env/" in procpool.__file__
data = b"total\n30\n12\n"
code_from_a_stranger = "import pandas; print(pandas.read_csv('sales.csv').total.sum())"
source = '#include <stdio.h>\nint main(void) { puts("from C"); }'

with procpool.Sandbox(imports=["pandas"]) as box:
    print(box.run(code_from_a_stranger, files={"sales.csv": data}).stdout)

box = procpool.Sandbox(imports=["pandas"], memory_limit="500M")
result = box.run("print(input())", stdin="hi", files={"a.csv": data}, timeout=2)
print(result.stdout)
result = box.run(["sh", "-c", "gcc a.c && ./a.out"], files={"a.c": source})
print(result.stdout, result.stderr)
built = box.run(["gcc", "a.c"], files={"a.c": source}, get=["a.out"])
assert box.run(["./a.out"], files=built.files).stdout == result.stdout
with box.lease() as python:
    python.run("open('out.xlsx', 'w').write('cells')")
    python.run("x = 6"); print(python.run("x * 7").value); print(python.get("out.xlsx"))
    python.interrupt()
"""


def test_the_examples(sandbox, need):
    need("gcc", check=[PYTHON, "-c", "import ensurepip, pandas"])
    confining(sandbox)
    sandbox.env["PATH"] = "/usr/bin:/bin"
    wheel = sandbox.run(PYTHON, "-B", ROOT / "tools/packaging/distributions.py", BINARY,
                        platform.machine(), ".").stdout.split()[1]
    sandbox.run(PYTHON, "-m", "venv", "--system-site-packages", "env", umask=0o022)
    sandbox.run("env/bin/pip", "install", "--no-index", wheel, umask=0o022)
    assert (sandbox.path / "env/share/man/man3/procpool-sandbox.3").exists()
    user = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}
    result = sandbox.run("env/bin/python", "-c", EXAMPLES, **user)
    assert result.stdout.split() == ["42", "hi", "from", "C", "42", "b'cells'"], result
    assert not result.stderr
