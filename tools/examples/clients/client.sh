#!/bin/sh
# One argument is a call; several are sent to one worker, under a lease.

if [ $# -eq 1 ]; then
    procpool call --nowait -- "$1"
else
    # Inside `with`, every call goes to the worker that is held.
    # shellcheck disable=SC2016
    procpool with --nowait -- sh -ec 'for request; do procpool call -- "$request"; done' sh "$@"
fi
status=$?

# procpool has already printed the error itself.
case $status in
    75) echo "safe to try again" >&2 ;; # FULL, among others.
    70) echo "it may have run" >&2 ;;   # CRASHED, among others.
esac
exit $status
