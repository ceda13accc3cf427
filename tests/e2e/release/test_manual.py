"""The manual agrees with the program, and its examples run."""
import re
import shutil
import signal

import pytest
from documents import docx, png
from examples import copy_example, examples_in
from harness import ROOT, free_port, kill

PAGES = {path.name: path.read_text() for path in (ROOT / "man").iterdir()}


def subsections(page, section):
    """The text of each, by its heading, and under "" the text before the first."""
    text = PAGES[page].split(f"\n.Sh {section}\n")[1].split("\n.Sh ")[0]
    parts = ["", *re.split(r"^\.Ss (.*)\n", text, flags=re.M)]
    return dict(zip(parts[::2], parts[1::2]))


def documented_flags(text):
    heads = "\n".join(re.findall(r"^\.It Fl .*", text, re.M))
    return set(re.findall(r"(?:Fl|,) (-\w[\w-]*|\w\b)", heads))


def flags_in_help(text):
    lines = re.findall(r"^  (-\w, )?-(-[\w-]+)", text, re.M)
    return {name for _, name in lines} | {letter[1] for letter, _ in lines if letter}


SETTINGS = {group: documented_flags(text)
            for group, text in subsections("procpool-settings.7", "SETTINGS").items() if group}


def test_help_and_the_manual_have_the_same_commands_and_flags(sandbox):
    commands = re.findall(r"^  ([a-z]+) ", sandbox.procpool("--help").stdout, re.M)
    sections = subsections("procpool.1", "COMMANDS")
    shared = documented_flags(sections.pop(""))
    assert commands == list(sections)
    settings = set().union(*SETTINGS.values())
    not_for_map = {"-lease-timeout", "-wait-timeout", "-reply-type", "-keep-results"}.union(
        {"-lease-idle"}, SETTINGS["Servers"], SETTINGS["The supervisor"], SETTINGS["HTTP"])
    also = {"serve": settings,
            "map": settings - not_for_map | shared | {"-log-level", "-concurrency"},
            **dict.fromkeys(["result", "cancel", "calls", "stack", "events", "metrics", "retire",
                             "stop"], shared - {"-pool"}),
            **dict.fromkeys(["try", "presets", "completion"], set())}
    for command in commands:
        shown = flags_in_help(sandbox.procpool(command, "-h").stdout)
        assert shown == documented_flags(sections[command]) | also.get(command, shared), command


def test_help_groups_the_settings_as_the_manual_does(sandbox):
    parts = re.split(r"^(\S.*):\n", sandbox.procpool("serve", "-h").stdout, flags=re.M)
    assert list(zip(parts[1::2], map(flags_in_help, parts[2::2]))) == list(SETTINGS.items())


def test_each_preset_has_an_entry(sandbox):
    listed = {line.split()[0] for line in sandbox.procpool("presets").stdout.splitlines()}
    assert listed == set(subsections("procpool-settings.7", "PRESETS")) - {""}


def test_each_section_that_another_page_names_is_there():
    for page, text in PAGES.items():
        for section, name, number in re.findall(
                r"(?<!\.Ic )\b([A-Z][A-Z -]+[A-Z])\sin\n\.Xr (\S+) (\d)", text):
            assert f"\n.Sh {section}\n" in PAGES[f"{name}.{number}"], page


def test_the_manual_names_every_field_metric_and_reason(sandbox):
    pool = sandbox.serve("--", "cat")
    protocol = set(PAGES["procpool-protocol.7"].split())
    assert {*pool.status(), *pool.workers()[0]} <= protocol
    metrics = pool.ask("METRICS")
    names = re.findall(r"TYPE procpool_(\w+)", metrics) + re.findall(r'reason="(\w+)"', metrics)
    assert len(names) > 30 and set(names) <= set(PAGES["procpool.7"].split())


def test_the_version(sandbox):
    version = re.search(r"VERSION (\d\S+) LANG", (ROOT / "CMakeLists.txt").read_text())[1]
    assert sandbox.procpool("--version").stdout == f"procpool {version}\n"


def test_each_preset_is_printed_as_it_is_kept(sandbox):
    kept = {path.stem: path.read_text() for path in (ROOT / "src/embedded/presets").iterdir()}
    listed = [line.split()[0] for line in sandbox.procpool("presets").stdout.splitlines()]
    assert {name: sandbox.procpool("presets", name).stdout for name in listed} == kept


# An example of procpool(1) that starts no pool uses the pool of that page's first example.
FIRST_POOL = examples_in("man/procpool.1")[0].split("procpool call")[0]
ON_FIRST_POOL = FIRST_POOL + "EXAMPLE procpool stop"
ON_AGEING_POOL = "procpool serve --detach --max-age 200ms -- cat\nEXAMPLE procpool stop"
IN_CHECKOUT = f"ln -s '{ROOT}/tools'\nEXAMPLE"

# For each example in turn: the programs that it needs, a pattern for what it prints, and for some,
# a script to run it in. test_install.py builds the example of procpool(3).
EXPECTED = {
    "man/procpool.1": [
        ([], r"^6\n$"),
        ([], r"^HELLO\na\nb\n$"),  # serve
        ([], r"^6\n9\n$", ON_FIRST_POOL),  # call
        ([], r"^3\n7\n$", ON_FIRST_POOL), (["sqlite3"], r"^picture.b64\n$"),  # map
        (["hunspell"], r"serve --until-line '\^\$'"),  # try
        (["flake8"], r"serve --framing eof --ok-status 0,1 "),
        (["bc"], r"it needs a marker\n(.*\n)*.*serve --suffix "),
        (["sqlite3"], r"^\n42\n$"),  # attach
        ([], r"^1\n2\n$", ON_FIRST_POOL),  # with
        ([], r"^POOL .*\ndefault +ready +4 +4 (.*\n)+.*PID", ON_FIRST_POOL),  # status
        (["jq"], r"^ID .*\nprocess \d+ \(python3\) waits in read", ON_FIRST_POOL),  # stack
        ([], r'^{.*"event":"retire".*}\n$', ON_AGEING_POOL),  # events
        ([], r'state="idle"} 4\n', ON_FIRST_POOL),  # metrics
        ([], r"default +ready +8 +8 ", FIRST_POOL + "EXAMPLE procpool status; procpool stop"),
        ([], r"^3\n$", ON_FIRST_POOL),  # reload
        (["jq"], r"^$", ON_FIRST_POOL),  # retire
        (["exiftool"], r"exiftool .*\n(.*\n)*.* is valid",  # presets
         "EXAMPLE procpool serve --check --config pool.toml"),
        ([], r"^complete .* procpool\n$", "EXAMPLE complete -p procpool")],
    "man/procpool.7": [
        ([], r"^that call failed\nhello\nPOOL .*\ndefault +ready "),
        ([], r"^the reload failed\nhello Ada\n$"),
        ([], r"^pizza\npizza\nsoup\n2\n$"),
        ([], r"^a\nb\na\nb\nc\n3\n$"),
        ([], r"retire \(max_uses\)"),
        (["curl"], r'^hello\nprocpool_calls_total{pool="default"} 1\n$')],
    "man/procpool-settings.7": [
        (["jq"], r"^6\n$"),
        ([], r"^(0\n1|1\n0)\n$"),
        ([], r"^hello\n$"),
        (["chromium", "curl"], r'"Browser": '),
        (["exiftool"], r"^640\n$"), (["exiftool"], r"^640\n$"),
        (["gm"], r"^320\n$"),
        (["chromium", "pdftotext"], r"^Invoice\n", "EXAMPLE pdftotext invoice.pdf -"),
        (["soffice", "pdftotext"], r"^Dear Ada\n", "EXAMPLE pdftotext letter.pdf -"),
        (["plantuml"], r"^hello.svg\n>hello<\n$", "EXAMPLE grep -o '>hello<' hello.svg"),
        (["jq"], r'^\["ok","Hi Ada\\n","42"\]\n$'),
        (["sqlite3"], r"^\n42\n$")],
    "man/procpool-sandbox.3": [
        ([], r"^hi\ntimeout\n2 a.csv\n\n42\n$",
         f"PYTHONPATH='{ROOT}/src/python' python3 -B - <<'END'\nEXAMPLEEND")],
    "man/procpool-worker.7": [
        ([], r"^2\n4\n6\n$"),
        ([], r'^{"mean":3}\nthe call failed'),
        ([], r'^{"word":"one"}\n{"word":"by"}\n.*\n$'),
        ([], r"^hello\nstatus 64\n$"),
        ([], r"^200\n$"),
        ([], r"^2.0\n\n3.0\none line failed\n$"),
        (["node"], r"^example.org\n$"),
        (["ruby"], r'^{"a":2,"b":1}\n$'),
        (["Rscript"], r"^2\n$"),
        ([], r"^3\n5\n$"),
        (["node"], r"^HELLO\n$"),
        (["bc"], r"^\n42\n$"),
        ([], r'^{\n    "a": 1\n}\n$'),
        ([], r"^HELLO\n\nWORLD\none line failed\n$"),
        (["curl"], r"^hello\n$"),
        (["black"], r"^x = \[1, 2\]\n$")],
    "man/procpool-http.7": [
        (["curl"], r'^6{.*"status":422.*"FAILED".*}\n$'),
        (["curl", "gm"], r'^{.*"status":400.*"REJECTED".*not a PNG"}\n200\n50\n',
         "EXAMPLE for each in a.png b.png; do gm identify -format %w $each | head -1; done"),
        (["curl"], r"^2\n1\ndata: 2\n\ndata: 1\n\nevent: done\ndata: \n\n$"),
        (["curl", "jq"], r"^25$"),
        (["curl", "jq"], r"^hello$"),
        (["curl"], r"^hello$")],
    "man/procpool-protocol.7": [
        (["redis-cli", "socat"], r"^hello\n\$9\ntwo words\nOK\n$"),
        (["redis-cli"], r"^hello\n$"),
        ([], r"^b'one'\nb'two'\n$")],
    "man/procpool.toml.5": [(["exiftool", "jq"], r"pool sums is valid.*\n\[6\]\n$")],
    "docs/clients.md": [([], r"^hello\n$", IN_CHECKOUT), ([], r"^hello\n$")],
    "README.md": [(["jq", "curl"], r"^6\n9$")],
}


@pytest.mark.parametrize("page, index", [(page, index) for page, examples in EXPECTED.items()
                                         for index in range(len(examples))])
def test_the_examples_run(sandbox, need, page, index):
    assert len(examples_in(page)) == len(EXPECTED[page])
    programs, pattern, *frame = EXPECTED[page][index]
    need(*programs)
    sandbox.write("picture.png", png(640))
    sandbox.write("letter.docx", docx("Dear Ada"))
    script = examples_in(page)[index].replace("8000", str(free_port()))
    if frame:
        script = frame[0].replace("EXAMPLE", script)
    result = sandbox.run("bash", "-euo", "pipefail", "-c", script)
    assert re.search(pattern, result.stdout) and "warn" not in result.stderr, result


@pytest.mark.parametrize("first, expected", [(0, "6"), (2, "3\n7\n")], ids=["http", "socket"])
def test_the_examples_for_several_hosts_run_on_one(sandbox, need, first, expected):
    need("haproxy", "openssl", "curl")
    copy_example("haproxy", sandbox.path)
    sandbox.write("model.py", "predict = sum")
    sandbox.write("tokens", "a-token-for-this-test\n")
    sandbox.write("requests", "[1, 2]\n[3, 4]\n")
    blocks = examples_in("docs/several-hosts.md")
    assert len(blocks) == 4
    script = "".join([FIRST_POOL.split("procpool serve")[0], "./make-certificates.sh >&2\n",
                      *blocks[first:first + 2]])
    ports = {port: free_port() for port in ("8000", "8080", "7400")}
    script = re.sub(r"[\w.]*:(8000|8080|7400)", lambda m: f"127.0.0.1:{ports[m[1]]}", script)
    try:
        assert sandbox.run("bash", "-euc", script).stdout == expected
    finally:
        for pid in sandbox.processes():
            kill(pid, signal.SIGTERM)


def test_no_example_is_left_out():
    assert {f"man/{page}" for page in PAGES} - set(EXPECTED) == {"man/procpool.3"}
    assert not [page for page, text in PAGES.items() if "\n.Dl " in text]


def test_the_quickstart(sandbox, need):
    need("curl")
    binary = shutil.which("procpool", path=sandbox.env["PATH"])
    shown = sandbox.run(ROOT / "tools/quickstart", binary).stdout
    states = re.findall(r"^default +(\w+) +2 +(\d) +(\d) +(\d)/2 .* (\d) +\d$", shown, re.M)
    assert "\n6\n" in shown and "\n15\n" in shown and "TypeError" in shown
    assert "    procpool serve --framing eof" in shown and "\n[1,2]\n[3,4]\n[5,6]\n" in shown
    assert states == [("ready", "2", "0", "0", "0"), ("full", "0", "4", "2", "0"),
                      ("ready", "2", "0", "0", "0"), ("ready", "2", "0", "0", "1")]
