"""Each file named `calls` has the same functions. `act` does what its request names."""
import itertools
import os
import time
from pathlib import Path


def endless(_):
    try:
        for number in itertools.count():
            yield number
            time.sleep(0.005)
    finally:
        Path("closed").touch()


def until_go(_):
    Path("started").touch()
    while not os.path.exists("go"):
        yield 0
        time.sleep(0.005)
    Path("finished").touch()


def typed_parts(call):
    call.reply_type = "text/csv"
    yield 1


def act(request, call):
    if request == "spin":
        Path("started").touch()
        while not call.cancelled:
            pass
        Path("noticed").touch()
    elif request == "reject":
        call.reject("no städt")
    elif request == "status":
        call.reject("gone", int(call.params["status"]))
    elif request == "catch":
        try:
            call.reject("caught")
        except BaseException:
            pass
    elif request == "type":
        call.reply_type = call.params["type"]
    elif request == "typed parts":
        return typed_parts(call)
    elif request == "print":
        print("working")
    return {"id": call.id, "params": call.params, "headers": call.headers,
            "cancelled": call.cancelled}


def together(requests, call):
    for request, each in zip(requests, call):
        if request == "reject":
            each.reject("not this one")
    return [each.params.get("n", "none") for each in call]


def with_default(_, call="default"):
    return call


def form(request, call):
    def show(item):
        return item if isinstance(item, str) else [item.name, item.data.hex()]
    return {"request": len(request), "params": call.params,
            "files": {field: show(file) for field, file in call.files.items()},
            "all": [[show(item) for item in call.all(name)] for name in ("f", "a", "q", "no")]}


def kinds(request):
    if len(request) == 3:
        return iter([{"n": 1}, {"n": 2}])
    return ["städt", {"n": 1}, {1}][len(request)]
