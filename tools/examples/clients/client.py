"""With redis-py. One argument is a call; several are sent to one worker, under a lease."""
# mypy: disable-error-code=import
import os
import sys

from redis import Redis, ResponseError
from redis.backoff import NoBackoff
from redis.retry import Retry

pool = Redis(
    unix_socket_path=os.environ["PROCPOOL_SOCKET"],
    decode_responses=True,
    retry=Retry(NoBackoff(), 0),  # Never send a request again.
    socket_timeout=None,  # procpool has the time limits.
    single_connection_client=True,  # A lease ends with the connection that took it.
)
requests = sys.argv[1:]

try:
    if len(requests) == 1:
        print(pool.execute_command("CALL", "default", requests[0], "NOWAIT"))
    else:
        lease, pid, address = pool.execute_command("CHECKOUT", "default", "NOWAIT")
        for request in requests:
            print(pool.execute_command("SEND", lease, request))
        pool.execute_command("CHECKIN", lease)
except ResponseError as error:
    code = str(error).split()[0]
    if code == "FULL":
        print(f"safe to try again: {error}", file=sys.stderr)
        sys.exit(75)
    if code == "CRASHED":
        print(f"it may have run: {error}", file=sys.stderr)
        sys.exit(70)
    raise
