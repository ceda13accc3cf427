"""The file that an Executor gives to --function. It is run by its path, outside its package."""
import os
import sys

# The runner has put this folder first, where its modules would hide the user's.
sys.path[0] = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))

from procpool.tasks import running  # noqa: E402

running.load()
run = running.run
