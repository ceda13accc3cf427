"""Runs a command on a terminal, and reads what it draws."""
import contextlib
import os
import pty

from harness import eventually


class Terminal:
    def __init__(self, sandbox, *command, streams=("stdout", "stderr"), **options):
        self.master, slave = pty.openpty()
        sandbox.cleanup.callback(os.close, self.master)
        os.set_blocking(self.master, False)
        self.process = sandbox.spawn(*command, **dict.fromkeys(streams, slave), **options)
        os.close(slave)
        self.drawn = ""

    def await_text(self, text):
        def shown():
            with contextlib.suppress(OSError):
                self.drawn += os.read(self.master, 65536).decode()
            assert text in self.drawn
            return self.drawn
        return eventually(shown)
