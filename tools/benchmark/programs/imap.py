"""imap.py WORKERS CHUNK: passes each line of stdin through a multiprocessing.Pool, in order."""

import multiprocessing
import sys

if __name__ == "__main__":
    workers, chunk = map(int, sys.argv[1:])
    with multiprocessing.Pool(workers) as pool:
        sys.stdout.buffer.writelines(pool.imap(bytes, sys.stdin.buffer, chunk))
