"""Makes the wheel and the archive around a binary. It is also the backend of pyproject.toml."""
from __future__ import annotations

import base64
import hashlib
import io
import os
import platform
import re
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROJECT = (ROOT / "CMakeLists.txt").read_text()
VERSION, = re.findall(r"project\(procpool VERSION (\S+)", PROJECT)
SUMMARY, = re.findall(r'DESCRIPTION "(.*)"', PROJECT)

# The Debian packages whose code is in the static binary, and the licences that those refer to.
LIBRARIES = """libc6 libstdc++6 libuv1-dev libfmt-dev libcli11-dev nlohmann-json3-dev libseccomp-dev
               libtomlplusplus-dev libboost-dev libsqlite3-dev libxxhash-dev""".split()
LICENCES = ["GPL-3", "LGPL-2.1"]

Files = dict[str, Path]


def files_of(prefix: str, folder: Path, *patterns: str) -> Files:
    return {f"{prefix}/{path.relative_to(folder)}": path
            for pattern in patterns for path in sorted(folder.glob(pattern))}


def installation(binary: Path, programs: str, data: str) -> Files:
    files = {f"{programs}/procpool": binary,
             **files_of(f"{data}/doc/procpool", ROOT, "README.md", "CHANGELOG.md", "docs/*")}
    for section in "1357":
        files.update(files_of(f"{data}/man/man{section}", ROOT / "man", f"*.{section}"))
    return files


def notices(folder: str) -> Files:
    return {**{f"{folder}/{name}": Path("/usr/share/doc", name, "copyright") for name in LIBRARIES},
            **{f"{folder}/{name}": Path("/usr/share/common-licenses", name) for name in LICENCES}}


def mode_of(name: str) -> int:
    return 0o755 if name.endswith("/procpool") else 0o644


def write_archive(binary: Path, machine: str, folder: Path) -> Path:
    top = f"procpool-{VERSION}-linux-{machine}"
    files = {**installation(binary, "bin", "share"), **notices("share/doc/procpool/notices"),
             **files_of("lib/systemd/system", ROOT / "tools/packaging", "*.service", "*.socket")}
    path = folder / f"{top}.tar.gz"
    with tarfile.open(path, "w:gz") as archive:
        for name, source in files.items():
            entry = tarfile.TarInfo(f"{top}/{name}")
            entry.size, entry.mode = source.stat().st_size, mode_of(name)
            entry.mtime = int(source.stat().st_mtime)
            archive.addfile(entry, io.BytesIO(source.read_bytes()))
    return path


def metadata() -> bytes:
    return (f"Metadata-Version: 2.1\nName: procpool\nVersion: {VERSION}\nSummary: {SUMMARY}\n"
            "Requires-Python: >=3.9\nProvides-Extra: cloudpickle\n"
            'Requires-Dist: cloudpickle>=2.2; extra == "cloudpickle"\n'
            "Description-Content-Type: text/markdown\n\n"
            ).encode() + (ROOT / "README.md").read_bytes()


def write_wheel(binary: Path, machine: str, folder: Path, static: bool) -> Path:
    top = f"procpool-{VERSION}"
    platforms = [f"{name}_{machine}" for name in
                 (["manylinux2014", "manylinux_2_17", "musllinux_1_1"] if static else ["linux"])]
    files = {**files_of("procpool", ROOT / "src/python/procpool", "**/*.py", "py.typed"),
             **installation(binary, f"{top}.data/scripts", f"{top}.data/data/share"),
             **(notices(f"{top}.dist-info/licenses") if static else {})}
    contents = {name: source.read_bytes() for name, source in files.items()}
    contents[f"{top}.dist-info/METADATA"] = metadata()
    contents[f"{top}.dist-info/WHEEL"] = (
        "Wheel-Version: 1.0\nGenerator: procpool\nRoot-Is-Purelib: false\n" +
        "".join(f"Tag: py3-none-{each}\n" for each in platforms)).encode()
    record = "".join(f"{name},sha256={digest(data)},{len(data)}\n"
                     for name, data in contents.items())
    contents[f"{top}.dist-info/RECORD"] = f"{record}{top}.dist-info/RECORD,,\n".encode()

    path = folder / f"{top}-py3-none-{'.'.join(platforms)}.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for name, data in contents.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (0o100000 | mode_of(name)) << 16
            wheel.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return path


def digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")


def build_wheel(wheel_directory: str, config_settings: object = None,
                metadata_directory: object = None) -> str:
    with tempfile.TemporaryDirectory() as build:
        subprocess.run([ROOT / "tools/build"], env={**os.environ, "BUILD_DIRECTORY": build},
                       check=True)
        return write_wheel(Path(build, "procpool"), platform.machine(), Path(wheel_directory),
                           static=False).name


def prepare_metadata_for_build_wheel(metadata_directory: str,
                                     config_settings: object = None) -> str:
    """So that pip need not compile anything to learn the version."""
    folder = Path(metadata_directory, f"procpool-{VERSION}.dist-info")
    folder.mkdir()
    (folder / "METADATA").write_bytes(metadata())
    return folder.name


def source_files() -> list[str]:
    """What git knows of, or else everything, as in an unpacked source archive."""
    if not (ROOT / ".git").exists():
        return [str(path.relative_to(ROOT)) for path in sorted(ROOT.rglob("*")) if path.is_file()]
    listing = subprocess.run(["git", "-C", ROOT, "ls-files", "-z"], check=True, text=True,
                             stdout=subprocess.PIPE)
    return listing.stdout.split("\0")[:-1]


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    top = f"procpool-{VERSION}"
    names = [name for name in source_files() if name != "PKG-INFO"]
    with tarfile.open(Path(sdist_directory, f"{top}.tar.gz"), "w:gz", compresslevel=6) as archive:
        for name in names:
            archive.add(ROOT / name, f"{top}/{name}", recursive=False)
        entry = tarfile.TarInfo(f"{top}/PKG-INFO")
        entry.size = len(metadata())
        archive.addfile(entry, io.BytesIO(metadata()))
    return f"{top}.tar.gz"


if __name__ == "__main__":  # STATIC-BINARY MACHINE FOLDER
    print(write_archive(Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3])))
    print(write_wheel(Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3]), static=True))
