"""`try` finds settings by watching, and they give right replies to requests that it never saw."""
import json
import re
import signal
import subprocess
import tomllib

import pytest
from harness import BINARY, ONE, PYTHON, eventually, kill

LARGE = pytest.mark.large


def python(loop, setup=""):
    return [PYTHON, "-c", f"import os, random, sys, time\n{setup}\nfor line in sys.stdin:\n"
            f"    word = line.strip(); {loop}"]


def advise(sandbox, samples, program, *flags, status=0):
    result = sandbox.procpool("try", "--json", *flags, *samples, "--", *program, status=status)
    assert "several times" in result.stderr
    return json.loads(result.stdout)


def without_preload(flags):
    """Whether --preload helps a quick program depends on the machine."""
    return [flag for flag in flags if flag != "--preload"]


def check(sandbox, advice, program, flags, calls):
    """So does whether a new worker for each request is cheap. `flags` are those if it is not."""
    reused = advice["reuse_flags"]
    assert without_preload(advice["flags"] if reused is None else reused) == flags, advice
    pool = sandbox.serve("--size", 2, *advice["flags"], "--", *program)
    for request, reply in [*calls.items()] * 3:
        # A filter's reply keeps the byte that ends it.
        got = pool.call(request)
        assert got == reply or reused is not None and got[:-1] == reply


WORDS = ["one", "two"]
EOF_FRAMING = ["--framing", "eof"]


@pytest.mark.parametrize("program, samples, flags, calls", [
    (["cat"], WORDS, [], {"other": "other"}),
    (["tr", "a-z", "A-Z"], WORDS, ["--pty"], {"other": "OTHER"}),
    (["sed", "s/o/0/"], WORDS, ["--pty"], {"other": "0ther"}),
    (["rev"], ["one"], ["--pty"], {"other": "rehto"}),
    (["jq", "--unbuffered", "-c", "."], ["[1, 2]", '{"a": 1}'], [], {"[ 3 ]": "[3]"}),
    (["jq", "-c", "."], ["[1, 2]", '{"a": 1}'], EOF_FRAMING, {"[ 3 ]": "[3]\n"}),
    (["jq", "-Mc", "."], ["[1, 2]", '{"a": 1}'], ["--pty"], {"[ 3 ]": "[3]"}),
    (["jq", "--unbuffered", "-c", "."], ["[1,\n2]"], ["--suffix", r"\n"], {"[\n3]": "[3]"}),
    (["hunspell", "-d", "en_US"], ["helo", "world"], ["--until-line", "^$"],
     {"the world": "*\n*\n\n"}),
    (["bc"], ["1 + 1", "2^10"], [], {"6 * 7": "42"}),
    (["sqlite3"], ["select 1;", "values (1), (2), (3);"], EOF_FRAMING, {"select 5;": "5\n"}),
    (["sort"], ["b\na", "d\nc"], EOF_FRAMING, {"z\ny": "y\nz\n"}),
    (["uniq"], WORDS, EOF_FRAMING, {"a\na\nb": "a\nb\n"}),
    (["sed", "s/a/b/"], ["f {\n}", "g {\na\n}"], EOF_FRAMING, {"a\n}\na\n}": "b\n}\nb\n}"}),
    (["sh", "-c", 'echo up; while read -r x; do echo "$x"; echo ${#x}; done'], ["a", "bc"],
     [*EOF_FRAMING, "--suffix", r"\n"], {"other": "up\nother\n5\n"}),
    (["xargs", "-n1", "echo"], ["a b", "c"], EOF_FRAMING, {"x y": "x\ny\n"}),
    (["wc", "-c"], WORDS, EOF_FRAMING, {"other": "5\n"}),
    (["head", "-1"], WORDS, EOF_FRAMING, {"a\nb": "a\n"}),
    (["sh", "-c", 'read -r x && echo "<$x>"'], WORDS, [*EOF_FRAMING, "--suffix", r"\n"],
     {"other": "<other>\n"}),
    (["cat", "-n"], WORDS, EOF_FRAMING, {"other": "     1\tother"}),
    pytest.param(["pandoc"], ["*one*", "# Two"], EOF_FRAMING,
                 {"`x`": "<p><code>x</code></p>\n"}, marks=LARGE),
    pytest.param(["black", "-q", "-"], ["x=1", "def f( ):\n  pass"], EOF_FRAMING,
                 {"y=[ 2 ]": "y = [2]\n"}, marks=LARGE),
], ids=lambda value: " ".join(value)[:24] if isinstance(value, list) else "")
def test_real_programs(sandbox, need, program, samples, flags, calls):
    need(program[0])
    check(sandbox, advise(sandbox, samples, program), program, flags, calls)


SHOUT = "print(word.upper())"
LOOPS = {
    "banner": (python(SHOUT, "time.sleep(0.3); print('model loaded')"), [], "OTHER"),
    "slow reply": (python(f"time.sleep(0.5); {SHOUT}"), [], "OTHER"),
    "farewell": (python(SHOUT, "import atexit; atexit.register(print, 'bye')"), [], "OTHER"),
    "lazy banner": (python(f"seen or print('loaded'); seen = True; {SHOUT}", "seen = False"),
                    ["--probe", "one", "--probe-reply", "^ONE$"], "OTHER"),
    "lazy banner with a pid": (
        python(f"seen or print('pid', os.getpid()); seen = True; {SHOUT}", "seen = False"),
        ["--probe", "one", "--probe-reply", "^ONE$"], "OTHER"),
    "complaint at no input": (
        python(SHOUT, "import atexit; word = ''; atexit.register(lambda: word or print('none'))"),
        [], "OTHER"),
    "answers the end for ever": (
        ["perl", "-e", 'while (1) { $_ = <STDIN>; chomp; print uc, "!" x 999, "\\n" }'],
        ["--pty"], "OTHER" + "!" * 999),
    "drops its work at the end": (
        ["node", "-e", """require('readline').createInterface({input: process.stdin})
        .on('line', (line) => setTimeout(console.log, 100, line)).on('close', process.exit)"""],
        ["--trust-replies"], "other"),
    "last line": (python("print(*word, '[end]', sep='\\n')"), ["--until-line", r"^\[end]$"],
                  "o\nt\nh\ne\nr\n[end]\n"),
    "first word": (python("print('thinking'); time.sleep(0.1); print('best', word)"),
                   ["--until-line", "^best"], "thinking\nbest other\n"),
    "prompt": (python(f"{SHOUT}; print('>>> ', end='')", "print('>>> ', end='')"),
               ["--until", r"\n>>> "], "OTHER"),
    "form feed": (python("print(word.upper(), end='\\f')"), ["--until", r"\x0c"], "OTHER"),
    "counter": (python("n += 1; print(n, word)", "n = 0; print('up')"),
                ["--max-uses", "1"], "1 other"),
    "one behind": (python("print(last, end=''); last = line", "last = ''; import atexit\n"
                          "atexit.register(lambda: print(last, end=''))"), EOF_FRAMING, "other"),
    "each read": (["node", "-e",
                   "process.stdin.on('data', (data) => console.log(`${data}`.trim()))"],
                  ["--trust-replies"], "other"),
    "behind cat": (["sh", "-c", 'cat | "$@"', "sh", *python(SHOUT, "time.sleep(0.1); print('up')")],
                   [], "OTHER"),
    "late line": (["node", "-e", """require('readline').createInterface({input: process.stdin})
        .on('line', (line) => { console.log(line); setTimeout(console.log, 1000, 'done') })"""],
                  ["--until-line", "^done$", "--trust-replies"], "other\ndone\n"),
    "perl": (["perl", "-e", 'print "ready\\n"; print uc while <>'], ["--pty"], "OTHER"),
    "node": (["node", "-e", """setTimeout(() => {
        console.log('loaded');
        require('readline').createInterface({input: process.stdin})
            .on('line', (line) => setTimeout(console.log, 600, line.toUpperCase()));
    }, 300)"""], ["--trust-replies"], "OTHER"),
}


@pytest.mark.parametrize("name", LOOPS)
def test_scripts(sandbox, need, name):
    program, flags, reply = LOOPS[name]
    need(program[0])
    advice = advise(sandbox, WORDS, program)
    check(sandbox, advice, program, flags, {"other": reply})
    assert name != "node" or "--preload does not work" in str(advice["findings"])


@LARGE
def test_a_loop_that_never_exits(sandbox):
    program = python(SHOUT, "import atexit; atexit.register(time.sleep, 999)")
    check(sandbox, advise(sandbox, WORDS, program), program, [], {"other": "OTHER"})


def test_trust_is_not_advised_for_a_loop_with_a_late_line_that_marks_nothing(sandbox, need):
    need("node")
    program = ["node", "-e", """require('readline').createInterface({input: process.stdin})
        .on('line', (line) => { console.log(line); setTimeout(console.log, 200, line) })"""]
    advice = advise(sandbox, WORDS, program)
    assert advice["flags"] == EOF_FRAMING
    assert advice["replies"] == ["one\none\n", "two\ntwo\n"] and advice["reuse_flags"] is None


def test_preload_is_chosen_for_a_slow_start(sandbox):
    assert "--preload" in advise(sandbox, WORDS, python(SHOUT, "time.sleep(1)"))["flags"]


@pytest.mark.parametrize("setup, flags", [("", EOF_FRAMING), ("print('up')", ["--max-uses", "1"])])
def test_a_new_worker_is_preferred_where_it_costs_little_beside_a_call(sandbox, setup, flags):
    program = python("time.sleep(0.4); unit = word[5:] or unit; print(word[:4], unit)",
                     f"unit = 'm'; {setup}")
    advice = advise(sandbox, ["one"], program)
    assert without_preload(advice["flags"]) == flags
    assert without_preload(advice["reuse_flags"]) == []
    pool = sandbox.serve(*ONE, *advice["flags"], "--", *program)
    assert [pool.call(each).strip() for each in ("four km", "five")] == ["four km", "five m"]


def test_workers_that_are_costly_to_start_are_used_again_with_a_warning(sandbox):
    advice = advise(sandbox, ["one"], python(f"slow and time.sleep(0.3); slow = 0; {SHOUT}",
                                             "slow = 1"))
    assert without_preload(advice["flags"]) == [] and advice["reuse_flags"] is None
    assert "later callers would see it" in str(advice["findings"])


@pytest.mark.parametrize("program, reply", [
    (python("print(word, seen); seen = 'again'", "seen = 'new'; print('up')"), "other new"),
    (python(SHOUT, "import atexit; atexit.register(lambda: print(len(word)))"), "OTHER\n5\n"),
], ids=["a mark that the first request leaves", "a total at the end"])
def test_replies_are_those_of_the_program_run_for_one_request(sandbox, program, reply):
    pool = sandbox.serve(*ONE, *advise(sandbox, ["one", "three"], program)["flags"], "--", *program)
    assert [pool.call("other") for _ in range(2)] == [reply] * 2


def test_a_line_of_blanks_is_no_marker(sandbox):
    advice = advise(sandbox, WORDS, python("print(word); print('   ')"))
    assert without_preload(advice["flags"]) == EOF_FRAMING and advice["reuse_flags"] is None


@pytest.mark.parametrize("arguments, flags", [
    (["--exit-zero"], []), ([], ["--ok-status", "0,1", "--stderr", "fail"])])
def test_a_linter_finds_on_a_pool_what_it_finds_alone(sandbox, need, arguments, flags):
    need("flake8")
    program = ["flake8", *arguments, "-"]
    sandbox.write("a.py", "import os\n")
    sandbox.write("b.py", "x = 1\n")
    advice = advise(sandbox, ["a.py", "b.py"], program, "--files")
    assert without_preload(advice["flags"]) == EOF_FRAMING + flags
    sandbox.serve(*ONE, *advice["flags"], "--", *program)
    assert sandbox.procpool("call", input="y = 2\n").stdout == ""
    assert sandbox.procpool("call", input="y=2\n").stdout.startswith("stdin:1:2: E225")


def test_a_file_that_a_linter_cannot_parse_does_not_pass_for_clean(sandbox):
    program = ["sh", "-c", "case $(cat) in bad) echo found;; ?) echo no >&2;; *) exit; esac; false"]
    pool = sandbox.serve(*ONE, *advise(sandbox, ["bad", "good"], program)["flags"], "--", *program)
    assert (pool.call("bad"), pool.call("fine")) == ("found\n", "")
    assert "stderr: no" in sandbox.procpool("call", "(", status=70).stderr


def test_a_status_that_comes_with_a_complaint_counts_only_if_it_is_given(sandbox):
    program = ["sh", "-c", 'x=$(cat); echo "<$x>"; [ "$x" != two ] || { echo odd >&2; exit 3; }']
    assert "--ok-status 0,3" in advise(sandbox, WORDS, program, status=70)["error"]
    check(sandbox, advise(sandbox, WORDS, program, "--ok-status", "0,3"), program,
          [*EOF_FRAMING, "--ok-status", "0,3"], {"two": "<two>\n"})


def test_a_sample_is_sent_as_call_would_send_it(sandbox):
    assert advise(sandbox, ["one\n", "two"], ["wc", "-c"])["replies"] == ["4\n", "3\n"]
    sandbox.write("a", "one\n")
    program = ["sh", "-c", 'while read -r x; do echo "<$x>"; done']
    advice = advise(sandbox, ["a"], program, "--files")
    sandbox.serve(*ONE, *advice["flags"], "--", *program)
    assert sandbox.procpool("call", input="two\n").stdout == "<two>\n"


def test_a_reply_that_depends_on_earlier_ones_is_shown_where_it_differs(sandbox):
    program = python("n += 1; print('x' * 200, n, 'end', sep='\\n')", "n = 0")
    findings = " ".join(advise(sandbox, WORDS, program)["findings"])
    assert re.search(r'had "\d" in place of "\d"', findings)


def test_replies_that_vary_are_said_not_to_be_compared(sandbox):
    advice = advise(sandbox, WORDS, python("print(word, random.random())"))
    assert "cannot be compared" in str(advice["findings"])


def test_preload_is_not_chosen_if_forks_would_share_a_generator(sandbox):
    # A fork reseeds each random.Random, but cannot know of a generator like this one.
    program = python("state = state * 48271 % (2**31 - 1); print(state)",
                     "time.sleep(0.3); state = random.randrange(1, 2**31 - 1)")
    advice = advise(sandbox, WORDS, program)
    assert advice["flags"] == [] and "same random numbers" in str(advice["findings"])


def test_a_silent_sample_needs_a_marker_which_can_then_be_tried(sandbox, need):
    need("bc")
    result = sandbox.procpool("try", "1+1", "x=3", "--", "bc", status=70)
    assert 'nothing for "x=3"' in result.stderr and "procpool serve" not in result.stdout
    assert r"--suffix '\nPRINT END%{nonce}\n' --until 'END%{nonce}\n'" in result.stderr
    marker = ["--suffix", r'\nprint "END%{nonce}\\n"\n', "--until", r"END%{nonce}\n"]
    advice = advise(sandbox, ["1+1", "x=3"], ["bc"], *marker)
    check(sandbox, advice, ["bc"], marker, {"y=1": "", "6*7": "42\n"})


@pytest.mark.parametrize("flags, samples, program, cause", [
    ([], ["x=3"], ["bc"], "needs a printed marker"),
    ([], WORDS, ["grep", "one"], 'nothing for "two"'),
    ([], WORDS, python("print(word, file=sys.stderr)"), "stderr: one"),
    ([], WORDS, ["ls", "nothing"], "exited with status 2 before it read its stdin"),
    ([], ["1", "one"], python("print(int(word))"), "invalid literal"),
    (["--start-timeout", "200ms"], WORDS, ["sleep", "999"], "--worker-socket"),
    (["--call-timeout", "200ms"], WORDS, python("time.sleep(999)"), "--call-timeout 200ms"),
    (["--call-timeout", "2s"], WORDS, python(f"word == 'two' and time.sleep(999); {SHOUT}"),
     'given "two", it was not done'),
    (["--max-reply", "1k"], WORDS, ["sh", "-c", "read -r x; yes"], "--max-reply 1k"),
    (["--until", "END"], WORDS, ["cat"], "marker that was given"),
], ids=lambda value: value if isinstance(value, str) else "")
def test_where_no_choice_is_safe(sandbox, need, flags, samples, program, cause):
    need(program[0])
    advice = advise(sandbox, samples, program, *flags, status=70)
    assert advice["flags"] is None and cause in advice["error"]


def test_the_command_and_the_file_can_be_pasted(sandbox):
    program = python("print(os.environ['MARK'], word, '[\"end\\'s\"]', sep='\\n')")
    shown = sandbox.procpool("try", "--env", "MARK=$a 'b'", *WORDS, "--", *program).stdout
    command, toml = shown.split("Serve it with:")[1].split("Or in a file for --config:")
    assert "    > one\n    < $a 'b'\n    < one\n" in shown
    assert tomllib.loads(toml)["command"] == program
    sandbox.write("pool.toml", toml)
    for serve in (command.strip().replace("serve", "serve --detach", 1),
                  "procpool serve --detach --config pool.toml"):
        result = sandbox.run("sh", "-ec", f"{serve}\nprocpool call x; procpool stop")
        assert result.stdout == "$a 'b'\nx\n[\"end's\"]\n"


def test_samples_from_files_may_be_binary_and_larger_than_a_pipe(sandbox):
    sandbox.write("a", bytes(range(256)) * 1024)
    sandbox.write("b", "text\n")
    assert advise(sandbox, ["a", "b"], ["wc", "-c"], "--files")["replies"] == ["262144\n", "5\n"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_nothing_is_left_when_it_is_interrupted(sandbox, number):
    process = sandbox.spawn(BINARY, "try", "one", "--", "sh", "-c", "sleep 999 & touch up; wait",
                            stderr=subprocess.DEVNULL)
    eventually((sandbox.path / "up").exists)
    kill(process.pid, number)
    assert process.wait() == (130 if number == signal.SIGINT else -number)
    eventually(lambda: not sandbox.processes())
    sandbox.procpool("map", "--", "cat")  # After SIGKILL, the next run removes the directory.
