"""Settings that are too large, that lose text, or that are probably not what was meant."""
import resource
import shutil

import pytest
from harness import BINARY, ONE

NESTED = "(" * 50_000 + "a" + ")" * 50_000
TOO_MUCH = {
    "key": ("a." * 100_000 + "a = 1", "more than 16 parts"),
    "quoted key": ("'a' . " * 100_000 + "a = 1", "more than 16 parts"),
    "table": ("[" + "a." * 100_000 + "a]", "more than 16 parts"),
    "inline key": ('env = { A = """x"""", ' + "a." * 100_000 + "a = 1 }", "more than 16 parts"),
    "groups": (f"until-line = '{NESTED}'", "1000 deep"),
    "groups to be ready": (f"ready-output = '{NESTED}'", "1000 deep"),
    "empty groups": (f"until-line = '{'()' * 100_000}'", "more than 5000"),
    "repeats": ("until-line = '((a{1000}){1000}){1000}'", "more than 100000"),
    "nonce as a count": ("suffix = '%{nonce}'\nuntil-line = '^END{%{nonce}}$'", "%{nonce}"),
}


@pytest.mark.parametrize("name", TOO_MUCH)
def test_too_much_is_refused_by_check_and_by_a_reload(sandbox, name):
    setting, cause = TOO_MUCH[name]
    sandbox.write("pool.toml", "shell = 'cat'")
    pool = sandbox.serve(*ONE, "--config", "pool.toml")
    sandbox.write("pool.toml", f"shell = 'cat'\n{setting}")
    said = sandbox.procpool("serve", "--check", "--config", "pool.toml", status=78).stderr
    assert cause in said and "pool.toml:" in said and len(said) < 500
    assert cause in sandbox.procpool("reload", status=70).stderr
    assert pool.call("still") == "still"


@pytest.mark.parametrize("pattern", ["(" * 1000 + "a+" + ")" * 1000, "()" * 2500 + "a+",
                                     "|".join(f"word{n}" for n in range(5000))],
                         ids=["deep", "long", "wide"])
def test_an_expression_within_the_limits_fits_a_small_stack(sandbox, pattern):
    sandbox.procpool("serve", "--check", "--until-line", pattern, "--", "cat",
                     preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_STACK, (2 << 20,) * 2))


@pytest.mark.parametrize("flags", [
    ["--until-line", "[a-z]+END$"],
    ["--until-line", "[a-z]+END%{nonce}$", "--suffix", r"%{nonce}\n"],
    ["--until", r"END\n", "--fail-reply", "[a-z]+BAD"]], ids=lambda flags: flags[-1])
def test_a_long_line_that_does_not_match_is_searched_once(sandbox, flags):
    # Searched from each of its bytes in turn, this line would take hours.
    line = sandbox.write("line", "a" * 2_000_000 + "\n").read_text()
    pool = sandbox.serve(*ONE, *flags, "--shell", "while read -r n; do cat line; echo xEND$n; done")
    assert pool.call("").startswith(line + "x")


def test_a_number_in_a_file_reaches_the_worker_as_it_was_written(sandbox):
    sandbox.write("pool.toml", """\ufeffenv = { "É" = "é", V = 1.10, W = 2.0, X = 1e3, N = 1_000 }\r
command = ["sh", "-c", 'read -r _; echo $V $W $X $N "$@"', "sh", 3.10, -0.50]\r
size = 1.0\r
""")
    assert sandbox.serve("--config", "pool.toml").call("") == "1.10 2.0 1e3 1000 3.10 -0.50"


@pytest.mark.parametrize("flags, toml, warning", [
    (["--gateway", "unix:/run/web.sock"], "", "did you mean /run/web.sock?"),
    (["--gateway", "http://127.0.0.1:8000/"], "", "did you mean 127.0.0.1:8000?"),
    (["--gateway", "0.0.0.0"], "", "did you mean 0.0.0.0:PORT?"),
    (["--gateway", "a", "--gateway", "b"], "", '"a" is ignored'),
    (["--fail-reply", "^a", "--fail-reply", "^b"], "", '"^a" is ignored'),
    (["--env", "A=3"], "env = ['A=secret', 'A=2']", "the earlier A is ignored"),
    (["--socket", "unix:///run/p.sock"], "", "did you mean /run/p.sock?"),
    ([], "log-file = '~/log'", "pool.toml:1: log-file: \"~/log\" is taken for a relative path"),
    ([], "max-memory = 256\n[pools.a]\n[pools.b]", "256 is 256 bytes; did you mean 256M?"),
    (["--http", "localhost"], "", "did you mean localhost:PORT?"),
    (["--memory-limit", "512"], "", "did you mean 512M?"),
    (["--max-reply", "16"], "", "did you mean 16M?"),
    (["--rlimit", "stack=8192"], "", "did you mean 8192k"),
    (["--config", "first.toml"], "", '"first.toml" is ignored'),
    ([], "env.COLOR = 0xff", "0xff is passed on as 255"),
    (["--until-line", r"^\d+$"], "", "did you mean [0-9]?"),
    (["--until-line", r"(.+)\1"], "", "only the first 16k"),
    (["--env", "GPU=%{solt}"], "", "%{solt} is not replaced here; did you mean slot?"),
    (["--suffix", r"%{nounce}\n"], "", "did you mean nonce?"),
], ids=lambda value: " ".join(value) if isinstance(value, list) else "")
def test_a_likely_slip_gets_one_warning(sandbox, flags, toml, warning):
    sandbox.write("pool.toml", toml)
    result = sandbox.procpool("serve", "--check", *flags, "--config", "pool.toml", "--", "cat")
    assert result.stderr.startswith("procpool: warning: ") and result.stderr.count("\n") == 1
    assert warning in result.stderr and "is valid" in result.stdout


@pytest.mark.parametrize("command", [["serve", "--check"], ["map"]], ids=lambda words: words[0])
def test_a_second_function_does_not_replace_the_first_in_silence(sandbox, command):
    sandbox.write("a.py", "f = g = abs")
    said = sandbox.procpool(*command, "--size", 1, "--function", "a.py:f", "--function", "a.py:g")
    assert 'warning: --function: only the last counts, so "a.py:f" is ignored' in said.stderr


def test_a_warning_does_not_stop_a_pool(sandbox):
    pool = sandbox.serve(*ONE, "--max-reply", 16, "--", "cat")
    assert pool.call("x") == "x" and "did you mean 16M?" in pool.log()
    result = sandbox.procpool("map", "--max-reply", 16, "--", "cat", input="x")
    assert result.stdout == "x\n" and "did you mean 16M?" in result.stderr


def test_usual_settings_get_no_warning(sandbox):
    flags = ["--size", 1, "--size", 2, "--max-memory", "256M", "--max-reply", 1000, "--gateway", 80,
             "--rlimit", "nofile=256", "--until-line", r"^\w+\s[0-9a-f]{32}.*\.$"]
    assert not sandbox.procpool("serve", "--check", *flags, "--", "cat", "%{slot}", "%{http_code}",
                                "%{url}", "100%{").stderr


def test_a_caller_who_is_kept_out_is_told_whose_socket_it_is(root, sandbox):
    binary = shutil.copy(BINARY, sandbox.path)  # To where another user can run it.
    (sandbox.path / "private").mkdir(0o700)
    sandbox.serve(*ONE, "--", "cat")
    for path, cause in ((sandbox.socket, "the socket belongs to user root and group root, "
                                         "with mode 0600; to let others in"),
                        (sandbox.path / "private/deeper/sock",
                         f"the directory {sandbox.path}/private belongs to user root")):
        said = sandbox.run(binary, "call", "--socket", path, "x", status=69, user=65534,
                           group=65534, extra_groups=[]).stderr
        assert f"Permission denied; {cause}" in said
