"""The completion scripts, in the shells themselves."""
import contextlib
import os
import pty
import re
import select

import pytest

from harness import eventually

# Tab is made to insert all that is on offer, and Ctrl-T to print the line. fish needs no terminal.
INTERACTIVE = {
    "bash": (["bash", "--noprofile", "-i"], ".bashrc", r"""
        source ./script
        bind 'TAB: insert-completions'
        show() { echo "<<$READLINE_LINE>>"; }
        bind -x '"\C-t": show'
        PS1=ready
    """),
    "zsh": (["zsh", "--no-globalrcs", "-i"], ".zshrc", r"""
        mkdir -p functions && cp script functions/_procpool
        fpath=(~/functions $fpath)
        autoload -U compinit && compinit -u -D
        zle -C everything complete-word _generic
        zstyle ':completion:everything:*' completer _all_matches _complete
        zstyle ':completion:everything:*' insert true
        show() { print -r -- "<<$BUFFER>>"; }
        zle -N show
        bindkey -e '^I' everything '^T' show
        PS1=ready
    """),
}


def type_into(sandbox, shell, line):
    """The words that replace the last one of `line`, when it is typed on a terminal."""
    command, startup_file, startup = INTERACTIVE[shell]
    sandbox.write(startup_file, startup)
    terminal, device = pty.openpty()
    seen = bytearray()

    def await_output(pattern):
        def found():
            while select.select([terminal], [], [], 0)[0]:
                seen.extend(os.read(terminal, 4096))
            match = re.search(pattern, seen, re.DOTALL)
            assert match, seen
            return match
        return eventually(found)

    with contextlib.ExitStack() as cleanup:
        cleanup.callback(os.close, terminal)
        cleanup.callback(os.close, device)
        process = sandbox.spawn("setsid", "--ctty", *command, env={"TERM": "dumb"},
                                stdin=device, stdout=device, stderr=device)
        cleanup.callback(process.kill)  # An interactive shell ignores SIGTERM.
        await_output(b"ready")
        os.write(terminal, f"{line}\t\x14".encode())
        return await_output(b"<<(.*)>>")[1].decode().split()[line.count(" "):]


@pytest.fixture(params=["bash", "zsh", "fish"])
def complete(request, sandbox, need):
    shell = request.param
    need(shell)
    sandbox.write("script", sandbox.procpool("completion", shell).stdout)

    def offers(line):
        if shell != "fish":
            return set(type_into(sandbox, shell, line))
        listing = sandbox.run("fish", "--no-config", "-c", "source script; complete -C $argv[1]",
                              line).stdout
        return {row.split("\t")[0] for row in listing.splitlines()}
    return offers


@pytest.mark.parametrize("line, offered", [
    ("procpool re", "reload resize result retire"),
    ("procpool serve --max-r", "--max-reply --max-request"),
    ("procpool serve --size 2 --det", "--detach"),
    ("procpool status --w", "--watch --workers"),
    ("procpool call --w", "--wait"),
    ("procpool serve --framing ", "line nul length eof tagged"),
    ("procpool map --framing l", "line length"),
    ("procpool serve --preset ex", "exiftool"),
    ("procpool presets sq", "sqlite3"),
    ("procpool completion ", "bash zsh fish"),
    ("procpool serve --config pools", "pools.toml"),
    ("procpool serve -- python3 pools", "pools.toml"),
])
def test_a_line_is_completed(sandbox, complete, line, offered):
    sandbox.write("pools.toml", "")
    assert complete(line) - {"--help"} == set(offered.split())


@pytest.mark.parametrize("command", ["serve", "map", "call"])
def test_the_flags_offered_are_those_in_the_help(sandbox, complete, command):
    text = sandbox.procpool(command, "--help").stdout
    documented = set(re.findall(r"^ +(?:-\w, ?)?(--[a-z-]+)", text, re.MULTILINE))
    assert "--socket" in documented
    assert complete(f"procpool {command} --") - {"--help"} == documented - {"--help"}
