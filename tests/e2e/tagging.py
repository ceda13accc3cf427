"""The settings of a pool whose worker is workers/tagged.py."""
from harness import PYTHON, WORKERS

TAGGED = ["--framing", "tagged", "--", PYTHON, "-SB", WORKERS / "tagged.py"]
