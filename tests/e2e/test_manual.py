"""The manual agrees with the program, and its examples run."""
import re
import shutil

import pytest
from harness import ROOT, free_port
from test_real_workers import png

MANUAL = (ROOT / "man/procpool.1").read_text()


def part(start, end):
    return MANUAL[MANUAL.index(f"\n{start}\n") + 1:].split(f"\n{end} ", 1)[0]


def documented_flags(text):
    heads = "\n".join(re.findall(r"^\.It .*", text, re.M))
    return set(re.findall(r"Fl (-?\w[\w-]*)", heads))


def test_help_and_the_manual_have_the_same_commands_and_flags(sandbox):
    commands = re.findall(r"^  ([a-z]+) ", sandbox.procpool("--help").stdout, re.M)
    assert commands == re.findall(r"^\.Ss (\w+)$", part(".Sh COMMANDS", ".Sh"), re.M)
    pool = documented_flags(part(".Sh POOL SETTINGS", ".Sh"))
    also = {"serve": pool | documented_flags(part(".Sh SUPERVISOR SETTINGS", ".Sh")),
            "map": pool - {"-worker-socket", "-gateway", "-lease-timeout", "-wait-timeout",
                           "-gateway-http", "-concurrency", "-listen", "-probe-http",
                           "-reply-type"}
            | {"-log-level"}}
    for command in commands:
        lines = re.findall(r"^  (-\w, )?-(-[\w-]+)", sandbox.procpool(command, "-h").stdout, re.M)
        shown = {name for _, name in lines} | {letter[1] for letter, _ in lines if letter}
        section = part(f".Ss {command}", ".Ss").split("\n.Sh ")[0]
        assert shown == documented_flags(section) | also.get(command, set()), command


def test_the_manual_names_every_field_metric_and_reason(sandbox):
    pool = sandbox.serve("--", "cat")
    protocol = set((ROOT / "man/procpool-protocol.7").read_text().split())
    assert {*pool.status(), *pool.workers()[0]} <= protocol
    metrics = pool.ask("METRICS")
    names = re.findall(r"TYPE procpool_(\w+)", metrics) + re.findall(r'reason="(\w+)"', metrics)
    assert len(names) > 30 and set(names) <= set(MANUAL.split())


def test_the_version(sandbox):
    version = re.search(r"VERSION (\d\S+) LANG", (ROOT / "CMakeLists.txt").read_text())[1]
    assert sandbox.procpool("--version").stdout == f"procpool {version}\n"


def test_each_preset_is_printed_as_it_is_kept(sandbox):
    kept = {path.stem: path.read_text() for path in (ROOT / "src/embedded/presets").iterdir()}
    listed = [line.split()[0] for line in sandbox.procpool("presets").stdout.splitlines()]
    assert {name: sandbox.procpool("presets", name).stdout for name in listed} == kept


def examples_in(page):
    text = (ROOT / page).read_text()
    if page.endswith(".md"):
        return [block for block in re.findall(r"^```sh\n(.*?)^```", text, re.M | re.S)
                if not block.startswith("tools/")]
    blocks = re.findall(r"^\.Bd -literal.*?\n(.*?)^\.Ed", text, re.M | re.S)
    return [block.replace(r"\e", "\\").replace(r"\&", "") for block in blocks]


# For each example in turn: the programs that it needs, and a pattern for what it prints.
EXPECTED = {
    "man/procpool.1": [([], r"^6\nPOOL .*\ndefault +ready +4 +4 "), (["exiftool"], r"^640\n$"),
                       (["exiftool"], r"^640\n$"), (["sqlite3"], r"^picture.b64\n$"),
                       (["bc"], r"^\n42\n$"),
                       ([], r"^HELLO\na\nb\n$"), (["curl"], r"^HTTP/1.0 200")],
    "man/procpool-protocol.7": [(["redis-cli", "socat"], r"^hello\n\$9\ntwo words\nOK\n$")],
    "man/procpool-worker.7": [
        ([], r'^{"mean":3}\nthe call failed'), ([], r'^{"word":"one"}\n{"word":"by"}\n.*\n$'),
        ([], r"^2.0\n\n3.0\none line failed\n$"), (["node"], r"^example.org\n$"),
        (["ruby"], r'^{"a":2,"b":1}\n$'), (["Rscript"], r"^2\n$"), ([], r"^3\n5\n$"),
        (["bc"], r'"reply":"".*\n.*"reply":"42\\n"'), ([], r'^{\n    "a": 1\n}\n$'),
        ([], r"^HELLO\n\nWORLD\none line failed\n$"), (["curl"], r"^hello\n$")],
    "man/procpool.toml.5": [(["exiftool", "jq"], r"pool sums is valid.*\n\[6\]\n$")],
    "README.md": [(["redis-cli", "curl"], r"^6\n6\n6\nPOOL .*\n.*\n$"), ([], r"^3\n7\n$")],
}


@pytest.mark.parametrize("page, index", [(page, index) for page, examples in EXPECTED.items()
                                         for index in range(len(examples))])
def test_the_examples_run(sandbox, need, page, index):
    assert len(examples_in(page)) == len(EXPECTED[page])
    programs, pattern = EXPECTED[page][index]
    need(*programs)
    sandbox.write("picture.png", png(640))
    script = examples_in(page)[index].replace("8000", str(free_port()))
    result = sandbox.run("bash", "-euo", "pipefail", "-c", script)
    assert re.search(pattern, result.stdout) and "warn" not in result.stderr, result


def test_the_quickstart_shows_a_call_overflow_and_a_restart(sandbox):
    binary = shutil.which("procpool", path=sandbox.env["PATH"])
    shown = sandbox.run(ROOT / "tools/quickstart", binary).stdout
    states = re.findall(r"^default +(\w+) +2 +(\d) +(\d) +(\d)/2 .* (\d)$", shown, re.M)
    assert "\n6\n" in shown
    assert states == [("ready", "2", "0", "0", "0"), ("full", "0", "4", "2", "0"),
                      ("ready", "2", "0", "0", "0"), ("ready", "2", "0", "0", "1")]
