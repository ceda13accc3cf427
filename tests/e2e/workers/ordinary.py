"""A function that runs a program in its working directory, and returns what that printed."""
import importlib
import os
import subprocess
import sys
import tempfile
import types

for module in os.environ.get("IMPORTS", "").split():
    importlib.import_module(module)


def run_python(source):
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    main.__file__ = os.path.abspath("main.py")
    sys.path.insert(0, os.getcwd())
    with open(main.__file__, "w") as file:
        file.write(source)
    exec(compile(source, main.__file__, "exec"), vars(main))


def run(program):
    failure = None
    with tempfile.TemporaryFile() as output:
        os.dup2(output.fileno(), 1)
        try:
            if program["shell"]:
                subprocess.run(["sh", "-ec", program["source"]], stderr=1, check=True)
            else:
                run_python(program["source"])
        except Exception as error:
            failure = repr(error)
        sys.stdout.flush()
        output.seek(0)
        return {"printed": output.read().decode(), "failure": failure}
