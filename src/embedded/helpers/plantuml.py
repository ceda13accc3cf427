"""The preset plantuml: has one running PlantUML draw each diagram."""
from __future__ import annotations

import os
import re
import secrets
import shutil

from helping import DIRECTORY, Program, Refused

MARKER = secrets.token_hex(16)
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
JAVA_OPTIONS = ("-Djava.security.manager -Djava.security.policy==policy "
                "-XX:-UsePerfData -Djava.io.tmpdir=. -Duser.home=.")  # Nothing in /tmp or ~.
# Some failures come only as a picture of the message.
PICTURED_FAILURES = [
    (r">(An error has occured : [^<]*)<.*>You should send this diagram", r"\1"),
    (r">Dot Executable: .*>Cannot find Graphviz", "it needs the Debian package graphviz"),
    (r"<g><text [^>]*>No @startuml/@enduml found</text></g>", "it has an unknown kind, or no end"),
]


def start_plantuml() -> Program:
    (DIRECTORY / "policy").write_text(POLICY)
    # A diagram can print any variable, so it is given few.
    env = {name: os.environ[name] for name in os.environ
           if name in ("PATH", "JAVA_HOME", "JAVA_TOOL_OPTIONS") or name.startswith("PLANTUML_")}
    env.update(JDK_JAVA_OPTIONS=JAVA_OPTIONS, GRAPHVIZ_DOT=DOT, LANG="C.UTF-8")
    program = Program("PlantUML", ["plantuml", "-pipe", "-tsvg", "-charset", "UTF-8",
                                   "-pipeNoStderr", "-pipedelimitor", MARKER],
                      env=env, cwd=DIRECTORY)
    program.watch()
    return program


plantuml = start_plantuml()


def find_diagram(lines: list[str]) -> tuple[int, int]:
    """PlantUML answers at each line that begins with @end, so it must get exactly one."""
    marks = [(number, found[1]) for number, line in enumerate(lines)
             if (found := re.match(r"\s*(@start|@end|@@@|newpage\b)", line))]
    if [mark for _, mark in marks] != ["@start", "@end"]:
        raise Refused("a request must be one diagram of one page, as from @startuml to @enduml")
    return marks[0][0], marks[1][0]


@plantuml.one_request()
def draw(text: str) -> str:
    lines = re.split(r"\r\n|\r|\n", text.lstrip("\ufeff"))
    first, last = find_diagram(lines)
    diagram = [lines[first].strip(), *lines[first + 1:last], lines[last].strip(), ""]
    plantuml.write("\n".join(diagram).encode())
    output = plantuml.read_until(f"{MARKER}\n".encode()).decode(errors="replace")
    if error := re.match(r"ERROR\n(\d+)\n(.*)", output, re.DOTALL):
        denied = "access denied" in plantuml.complaints()
        reason = "a diagram cannot include a file or a URL" if denied else error[2].strip()
        raise Refused(f"line {first + int(error[1]) + 1}: {reason}")
    for pattern, reason in PICTURED_FAILURES:
        if error := re.search(pattern, output, re.DOTALL):
            raise Refused(f"PlantUML cannot draw the diagram: {error.expand(reason)}")
    return output


draw("@startuml\na -> b\n@enduml")  # The first takes seconds, which no caller should wait.
