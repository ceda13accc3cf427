"""Puts the examples of tools/examples where a test can run them."""
import shutil

from harness import PYTHON, ROOT

EXAMPLES = ROOT / "tools/examples"
HAS_EXPRESS = ["test", "-d", "/usr/share/nodejs/express"]
HAS_FLASK = [PYTHON, "-c", "import flask"]
HAS_UNO = [PYTHON, "-c", "import uno"]


def copy_example(name, destination):
    shutil.copytree(EXAMPLES / name, destination, dirs_exist_ok=True,
                    ignore=shutil.ignore_patterns("node_modules"))
    destination.chmod(0o755)


def is_pdf(path):
    content = path.read_bytes()
    return content.startswith(b"%PDF-") and content.rstrip().endswith(b"%%EOF")
