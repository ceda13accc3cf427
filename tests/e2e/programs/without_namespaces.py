"""Runs a command that cannot make a user namespace, as under Docker's seccomp profile."""
import ctypes
import errno
import os
import sys

ALLOW, REFUSE, MASKED_EQUAL, CLONE_NEWUSER = 0x7fff0000, 0x50000, 7, 0x10000000

seccomp = ctypes.CDLL("libseccomp.so.2")
seccomp.seccomp_init.restype = ctypes.c_void_p
rules = ctypes.c_void_p(seccomp.seccomp_init(ALLOW))
new_user = (ctypes.c_uint64 * 3)(MASKED_EQUAL << 32, CLONE_NEWUSER, CLONE_NEWUSER)  # Argument 0.
for name, error, tests in (b"clone", errno.EPERM, 1), (b"unshare", errno.EPERM, 1), (
        b"clone3", errno.ENOSYS, 0):
    number = seccomp.seccomp_syscall_resolve_name(name)
    assert seccomp.seccomp_rule_add_array(rules, REFUSE | error, number, tests, new_user) == 0
assert seccomp.seccomp_load(rules) == 0
os.execv(sys.argv[1], sys.argv[1:])
