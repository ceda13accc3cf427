"""Turns matplotlib's figures into pictures, at `show` and at the end of a step."""
from __future__ import annotations

import io
import sys
from typing import Any

from python_folder import base64

PYPLOT = "matplotlib.pyplot"
MAX_IMAGES, MAX_BYTES = 50, 8 << 20  # For one step.


class Album:
    def __init__(self) -> None:
        self.images: list[str] = []
        self.truncated = False

    def show(self, *_: object, **__: object) -> None:
        """Takes the open figures and closes them, as a notebook does."""
        pyplot = sys.modules.get(PYPLOT)
        if not pyplot:
            return
        try:
            for number in pyplot.get_fignums():
                self.add(pyplot.figure(number))
        finally:
            pyplot.close("all")

    def add(self, figure: Any) -> None:
        self.truncated |= len(self.images) == MAX_IMAGES
        if self.truncated:
            return
        picture = io.BytesIO()
        figure.savefig(picture, format="png")
        image = base64(picture.getvalue())
        self.truncated = len(image) + sum(map(len, self.images)) > MAX_BYTES
        if not self.truncated:
            self.images.append(image)

    def take(self) -> tuple[list[str], bool]:
        taken = self.images, self.truncated
        self.images, self.truncated = [], False
        return taken


album = Album()


class PyplotFinder:
    """Replaces `show` when pyplot is imported. A backend of our own would have to be named in the
    environment, where it would break the Pythons that a step starts."""

    def find_spec(self, name: str, *place: Any) -> Any:
        if name != PYPLOT:
            return None
        others: list[Any] = [each for each in sys.meta_path if each is not self]
        spec = next(filter(None, (each.find_spec(name, *place) for each in others)), None)
        if spec:
            execute = spec.loader.exec_module

            def execute_and_replace(module: Any) -> None:
                execute(module)
                module.show = lambda *_, **__: album.show()
            spec.loader.exec_module = execute_and_replace
        return spec


def watch_for_pyplot() -> None:
    finder: Any = PyplotFinder()
    sys.meta_path.insert(0, finder)


def warm_up() -> None:
    """The first figure loads much, which each fork would otherwise load for itself."""
    if PYPLOT in sys.modules:
        sys.modules[PYPLOT].plot([0, 1])
        album.show()
        album.take()
