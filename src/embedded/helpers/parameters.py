"""Reads a call's parameters, and rejects it for a value that will not do."""
from __future__ import annotations

import re
from collections.abc import Collection
from typing import Any, NoReturn

MAX_NAME = 255


class Parameters:
    """An empty value counts as none, since that is what a form sends for a field left blank."""

    def __init__(self, call: Any) -> None:
        self.call = call
        if sum(len(call.all(field)) for field in call.files) > 1:
            self.reject("the form has a second file, and a call takes one")
        for name in call.params:
            if len(call.all(name)) > 1:
                self.reject(f"`{name}` is given twice")

    def text(self, name: str) -> str:
        return str(self.call.params.get(name, ""))

    def reject(self, message: str) -> NoReturn:
        self.call.reject(message)
        raise AssertionError("reject returned")

    def refuse(self, name: str, wanted: str) -> NoReturn:
        self.reject(f"`{name}` must be {wanted}, not {self.text(name)[:80]!r}")

    def choice(self, name: str, choices: Collection[str], default: str) -> str:
        value = self.text(name).lower() or default
        if value not in choices:
            self.refuse(name, f"one of {', '.join(choices)}")
        return value

    def pixels(self, name: str, least: int, most: int) -> int | None:
        value = self.text(name)
        if value and not (re.fullmatch("[0-9]{1,9}", value) and least <= int(value) <= most):
            self.refuse(name, f"a number of pixels from {least} to {most}")
        return int(value) if value else None

    def file_name(self) -> str:
        """Without any folders, or empty."""
        name = re.split(r"[/\\]", self.text("name"))[-1]
        if len(name) > MAX_NAME:
            self.refuse("name", f"at most {MAX_NAME} characters")
        return re.sub(r"[\x00-\x1f]", " ", name) if name.strip(".") else ""
