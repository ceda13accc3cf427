"""Reads a request to the preset python, which is code, a form or JSON."""
from __future__ import annotations

import binascii
import json
import os
import re
from typing import Any, NamedTuple

from python_folder import is_inside

DURATION = re.compile(r"(\d+\.?\d*|\.\d+)(ms|s|m|h|)")
SECONDS = {"ms": 0.001, "s": 1, "": 1, "m": 60, "h": 3600}
CALL_TIMEOUT = float(os.environ["PROCPOOL_CALL_TIMEOUT_MS"]) / 1000
# What is left of --call-timeout is for ending the step, and for its result.
LONGEST = CALL_TIMEOUT - min(2, CALL_TIMEOUT / 4)
GRACE = min(1, CALL_TIMEOUT / 8)  # From an interrupt to the kill.
FIELDS = {"code": str, "command": list, "stdin": str, "files": dict, "get": list}


class Request(NamedTuple):
    code: str
    command: list[str]
    stdin: bytes
    files: dict[str, bytes]
    get: list[str]
    timeout: float
    script: bool  # No step follows, so it ends as a script does.
    parts: bool


def read_request(body: bytes, call: Any) -> Request:
    params = call.params
    try:
        fields = from_json(body) if is_set(params, "json") else from_form(body, call)
        code = fields[0].removeprefix("\ufeff")  # The BOM of an editor.
        request = Request(code, *fields[1:], timeout_of(params.get("timeout", "")),
                          script="lease" not in call._about, parts=is_set(params, "parts"))
        for name in (*request.files, *request.get):
            if not is_inside(name):
                raise ValueError(f"{name[:80]!r} is not a name inside the worker's folder")
    except (ValueError, RecursionError) as error:
        call.reject(f"the request cannot be run: {error}")
    return request


def is_set(params: dict[str, str], name: str) -> bool:
    value = params.get(name, "")
    if value not in ("true", "false", ""):
        raise ValueError(f"`{name}` must be true or false, not {value[:80]!r}")
    return value == "true"


Fields = tuple[str, list[str], bytes, dict[str, bytes], list[str]]


def from_json(body: bytes) -> Fields:
    fields = json.loads(body)
    if not isinstance(fields, dict):
        raise ValueError("it is not a JSON object")
    for name, value in fields.items():
        if name not in FIELDS:
            raise ValueError(f"there is no field {name[:80]!r}; there are {', '.join(FIELDS)}")
        if not isinstance(value, FIELDS[name]):
            raise ValueError(f"`{name}` must be a {FIELDS[name].__name__}")
        items = value.values() if isinstance(value, dict) else value
        if not isinstance(value, str) and not all(isinstance(item, str) for item in items):
            raise ValueError(f"`{name}` must hold only strings")
    if "code" in fields and "command" in fields:
        raise ValueError("it has both `code` and `command`")
    files = {name: binascii.a2b_base64(data) for name, data in fields.get("files", {}).items()}
    stdin = fields.get("stdin", "").encode(errors="surrogateescape")
    return fields.get("code", ""), fields.get("command", []), stdin, files, fields.get("get", [])


def from_form(body: bytes, call: Any) -> Fields:
    """A plain request is a form without fields. Without `code`, the first file is the code."""
    uploads = [each for field in call.files for each in call.all(field)
               if not isinstance(each, str)]
    code = call.params.get("code")
    if code is None:
        code, uploads = body.decode(), uploads[1:]
    get = [name for name in call.all("get") if name and isinstance(name, str)]
    stdin = call.params.get("stdin", "").encode()
    return code, [], stdin, {each.name: each.data for each in uploads}, get


def timeout_of(text: str) -> float:
    if not text:
        return LONGEST
    found = DURATION.fullmatch(text)
    seconds = float(found[1]) * SECONDS[found[2]] if found else 0
    if seconds <= 0:
        raise ValueError(f"`timeout` must be a duration above 0, such as 2s, not {text[:80]!r}")
    if seconds > CALL_TIMEOUT:
        raise ValueError(f"`timeout` must be within --call-timeout {CALL_TIMEOUT:g}s")
    return min(seconds, LONGEST)
