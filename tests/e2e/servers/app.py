import os
import time
from pathlib import Path

from flask import Flask, request

app = Flask(__name__)


@app.get("/")
def greet():
    name = request.args["name"]
    if "hold" in request.args:
        Path("held", name).touch()
        while not Path("release").exists():
            time.sleep(0.05)
    return f"{name} {os.getpgrp()}"  # The group is that of gunicorn's master, which is the worker.
