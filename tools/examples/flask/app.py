import os

from flask import Flask, Response, request

app = Flask(__name__)


@app.get("/")
def greet() -> Response:
    name = request.args.get("name", "world")
    return Response(f"Hello, {name}, from worker {os.getpid()}\n", mimetype="text/plain")
