"""The preset plantuml: has one running PlantUML draw each diagram."""
from __future__ import annotations

import os
import re
import secrets
import shutil
import sys

from helping import DIRECTORY, Failed, Program, Refused

MARKER = secrets.token_hex(16)
END = f"{MARKER}\n".encode()
DOT = os.environ.get("GRAPHVIZ_DOT") or shutil.which("dot") or "/usr/bin/dot"
# Debian's PlantUML has no security profiles, so Java itself refuses other files and the network.
# It must be allowed to look for a skin, and for a licence beside itself, or it exits.
POLICY = f"""grant {{
    permission java.io.FilePermission "/usr/share/java/*", "read";
    permission java.io.FilePermission "/usr/share/plantuml", "read";
    permission java.io.FilePermission "/usr/share/plantuml/*", "read";
    permission java.io.FilePermission "plantuml.skin", "read";
    permission java.io.FilePermission "{DOT}", "read,execute";
    permission java.lang.RuntimePermission "*";
    permission java.lang.reflect.ReflectPermission "*";
    permission java.util.PropertyPermission "*", "read,write";
    permission java.util.logging.LoggingPermission "control";
    permission java.awt.AWTPermission "*";
}};"""
SECURITY_MANAGER = "-Djava.security.manager -Djava.security.policy==policy"
JAVA_OPTIONS = "-XX:-UsePerfData -Djava.io.tmpdir=. -Duser.home=."  # Nothing in /tmp or ~.
DENIAL = r"cannot (include|open URL)(?! <)"
# Some failures come only as a picture of the message.
PICTURED_FAULTS = [
    (r">(An error has occurr?ed : [^<]*)<.*>You should send this diagram", r"\1"),
    (r">Dot Executable: .*>Cannot find Graphviz", "it needs the Debian package graphviz"),
]
PICTURED_MISTAKES = [
    (r"<g><text [^>]*>No (@startuml/@enduml|valid @start/@end) found[^<]*</text></g>",
     "it has an unknown kind, or no end"),
    (r"<g><text [^>]*>Diagram not supported by this release", "it has an unknown kind"),
    (r"<g><text [^>]*>Welcome to PlantUML!<.*>You can start with", "it is empty"),
    (r"<g><text [^>]*>Your&#160;data&#160;does&#160;not&#160;sound&#160;like&#160;(\w+)",
     r"its data is not \1"),
]


def start(java_options: str) -> Program:
    # A diagram can print any variable, so it is given few.
    env = {name: os.environ[name] for name in os.environ
           if name in ("PATH", "JAVA_HOME", "JAVA_TOOL_OPTIONS") or name.startswith("PLANTUML_")}
    env.update(JDK_JAVA_OPTIONS=java_options, GRAPHVIZ_DOT=DOT, LANG="C.UTF-8",
               PLANTUML_SECURITY_PROFILE="SANDBOX")
    return Program("PlantUML", ["plantuml", "-pipe", "-tsvg", "-charset", "UTF-8", "-pipenostderr",
                                "-pipedelimitor", MARKER], env=env, cwd=DIRECTORY)


def start_guarded() -> Program:
    """Java 24 has no security manager. Then PlantUML's own profile must do, so it is tried out."""
    (DIRECTORY / "policy").write_text(POLICY)
    (DIRECTORY / "bait.puml").write_text("a -> b\n")
    trial = b"@startuml\n!include bait.puml\n@enduml\n"
    program = start(f"{SECURITY_MANAGER} {JAVA_OPTIONS}")
    if not program.answers(trial, END):
        program.dismiss()
        program = start(JAVA_OPTIONS)
        program.write(trial)
    if not program.read_until(END).startswith(b"ERROR\n"):
        sys.exit("cannot keep diagrams from reading files: this PlantUML has no security "
                 "profiles, and this Java no security manager; use a newer PlantUML, or Java 21")
    program.watch()
    return program


plantuml = start_guarded()


def find_diagram(lines: list[str]) -> tuple[int, list[str]]:
    """Its lines, and the index of its @start. PlantUML answers at each @end, so it must get one."""
    marks = {number: found[1] for number, line in enumerate(lines)
             if (found := re.match(r"\s*(@start|@end|@@@|newpage\b)", line))}
    if list(marks.values()) in ([], ["@end"]):  # As `plantuml -pipe` takes it.
        return -1, ["@startuml", *lines[:min(marks, default=len(lines))], "@enduml"]
    if list(marks.values()) != ["@start", "@end"]:
        raise Refused("a request must be one diagram of one page, as from @startuml to @enduml")
    first, last = marks
    return first, [lines[first].strip(), *lines[first + 1:last], lines[last].strip()]


@plantuml.one_request()
def draw(text: str) -> str:
    text = text.lstrip("\ufeff")
    if not text.strip():
        raise Refused("the diagram is empty")
    first, diagram = find_diagram(re.split(r"\r\n|\r|\n", text))
    plantuml.write("\n".join([*diagram, ""]).encode())
    output = plantuml.read_until(END).decode(errors="replace")
    if error := re.match(r"ERROR\n(\d+)\n(.*)", output, re.DOTALL):
        denied = "access denied" in plantuml.complaints() or re.match(DENIAL, error[2])
        reason = "a diagram cannot include a file or a URL" if denied else error[2].strip()
        raise Refused(f"line {first + int(error[1]) + 1}: {reason}")
    for kind, pictures in (Failed, PICTURED_FAULTS), (Refused, PICTURED_MISTAKES):
        for pattern, reason in pictures:
            if error := re.search(pattern, output, re.DOTALL):
                raise kind(f"PlantUML cannot draw the diagram: {error.expand(reason)}")
    return output


setattr(draw, "procpool_bad_request", Refused)  # The runner raises it for what is not UTF-8.
draw("a -> b")  # The first takes seconds, which no caller should wait.
