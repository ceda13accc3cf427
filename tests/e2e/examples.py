"""Puts the examples of tools/examples where a test can run them."""
import re
import shutil

from harness import PYTHON, ROOT

EXAMPLES = ROOT / "tools/examples"
HAS_EXPRESS = ["test", "-d", "/usr/share/nodejs/express"]
HAS_DJANGO = [PYTHON, "-c", "import django"]
HAS_FASTAPI = [PYTHON, "-c", "import fastapi"]
HAS_UNO = [PYTHON, "-c", "import uno"]


def copy_example(name, destination):
    shutil.copytree(EXAMPLES / name, destination, dirs_exist_ok=True,
                    ignore=shutil.ignore_patterns("node_modules"))
    destination.chmod(0o755)


def is_pdf(path):
    content = path.read_bytes()
    return content.startswith(b"%PDF-") and content.rstrip().endswith(b"%%EOF")


def start_haproxy(sandbox, config, env, **options):
    with (sandbox.path / f"{config}.log").open("ab") as log:
        sandbox.spawn("haproxy", "-db", "-n", 100, "-f", EXAMPLES / "haproxy" / config, env=env,
                      stderr=log, **options)


def examples_in(page):
    text = (ROOT / page).read_text()
    if page.endswith(".md"):
        return [block for block in re.findall(r"^```sh\n(.*?)^```", text, re.M | re.S)
                if not block.startswith(("tools/", "cmake"))]
    blocks = re.findall(r"^\.Bd -literal.*?\n(.*?)^\.Ed", text, re.M | re.S)
    return [block.replace(r"\e", "\\").replace(r"\&", "") for block in blocks]
