"""Flask in front of web_sum.py or forest.py, as factories for gunicorn."""

import importlib
from collections.abc import Callable
from typing import Any

import flask


def serving(function: Callable[[Any], Any]) -> Any:
    app = flask.Flask(__name__)
    app.add_url_rule("/call", "call", lambda: flask.jsonify(function(flask.request.get_json())),
                     methods=["POST"])
    return app


def total() -> Any:
    return serving(importlib.import_module("web_sum").total)


def forest() -> Any:
    predict = importlib.import_module("forest").predict
    return serving(lambda row: bool(predict([row])[0]))
