"""A supervisor whose settings are in a file."""


def configured(sandbox, text):
    return sandbox.serve("--config", sandbox.write("pools.toml", text))


def reload(sandbox, text, *flags, status=0):
    sandbox.write("pools.toml", text)
    return sandbox.procpool("reload", *flags, status=status)
