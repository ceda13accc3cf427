"""The settings of pools whose workers are workers/tagged.py and workers/numbered.py."""
from harness import PYTHON, WORKERS

TAGGED = ["--framing", "tagged", "--", PYTHON, "-SB", WORKERS / "tagged.py"]
NUMBERED = ["--framing", "tagged", "--", PYTHON, "-SB", WORKERS / "numbered.py"]
