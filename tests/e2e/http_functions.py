"""Small functions behind an HTTP door."""
from harness import ONE, PYTHON
from http_clients import Site

FUNCTIONS = '''
import os, sys, time
print("loading")

def total(numbers):
    return {"total": sum(numbers)}

def each(parts):
    for part in parts:
        if part == "raise":
            raise ValueError("too bad")
        while part == "await" and not os.path.exists("go"):
            time.sleep(0.005)
        yield part

def pieces(text):
    yield from text.split("|")

def floats(texts):
    return [float(text) for text in texts]
'''


def function(sandbox, name, *flags):
    sandbox.write("functions.py", FUNCTIONS)
    return Site(sandbox, *ONE, "--function", f"functions.py:{name}", "--interpreter", PYTHON,
                *flags)
