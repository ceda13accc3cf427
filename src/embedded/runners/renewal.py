"""What a template does before it is forked, and what each fork makes anew.

forking.py imports this, and the preload shim runs it in a Python program that it has frozen.
"""
from __future__ import annotations

import atexit
import contextlib
import gc
import io
import os
import sys
import weakref
from collections.abc import Callable
from functools import lru_cache, partial
from types import FunctionType
from typing import Any

template_files: list[io.IOBase] = []


def keep_temporary_files() -> None:
    """Or else the first fork to exit would remove them from under all the others."""
    removers = [os.remove, os.unlink, getattr(sys.modules.get("shutil"), "rmtree", None)]
    for remover in filter(None, removers):
        atexit.unregister(remover)
    temporary = getattr(sys.modules.get("tempfile"), "TemporaryDirectory", ())
    finalize: Any = weakref.finalize
    for finalizer, entry in list(finalize._registry.items()):
        owner = entry.weakref()
        if isinstance(owner, temporary):
            setattr(owner, "cleanup", lambda: None)
        if isinstance(owner, temporary) or entry.func in removers:
            finalizer.detach()


def keep_files_in(folder: str) -> None:
    """The same for exit handlers of every other form. The supervisor removes the folder."""
    inside = os.path.join(os.path.realpath(folder), "")

    def sparing(remove: Callable[..., None]) -> Callable[..., None]:
        def remove_own(path: Any, *, dir_fd: int | None = None) -> None:
            start = "" if dir_fd is None else f"/proc/self/fd/{dir_fd}"
            parent = os.path.dirname(os.path.join(start, os.fsdecode(path)))
            if not os.path.join(os.path.realpath(parent), "").startswith(inside):
                remove(path, dir_fd=dir_fd)
        return remove_own
    for name in ("remove", "unlink", "rmdir"):
        setattr(os, name, sparing(getattr(os, name)))


def instances(of: Callable[[type], bool]) -> list[Any]:
    """In a fork, only its own. It goes by type, since even isinstance can wake a lazy proxy."""
    everything = gc.get_objects()
    kinds = set(filter(of, set(map(type, everything))))
    return [each for each in everything if type(each) in kinds] if kinds else []


def is_file(kind: type) -> bool:
    return io.IOBase.__base__ in getattr(kind, "__mro__", ())


def is_written(file: io.IOBase, first_fd: int = 3) -> bool:
    with contextlib.suppress(Exception):  # It may be closed, or have no descriptor.
        return file.writable() and file.fileno() >= first_fd
    return False


def flush_template_files() -> None:
    for file in template_files:
        with contextlib.suppress(Exception):
            file.flush()


def wind_up() -> bool:
    """At a fork's exit. True if it has made something that Python has yet to close or finalize."""
    flush_template_files()
    unfinished = any(map(is_written, instances(is_file))) or bool(
        instances(lambda kind: isinstance(getattr(kind, "__del__", None), FunctionType)))
    if unfinished and hasattr(gc, "unfreeze"):
        gc.unfreeze()  # What a frozen object refers to would never be freed.
    return unfinished


def stream_of(bits: Any) -> str | None:
    """What a numpy bit generator keeps of its seed however much it draws. Not every kind has it."""
    state = bits.state.get("state")
    if not isinstance(state, dict):
        return None
    if "counter" in state:  # Philox
        return str(state.get("key"))
    return str(state["inc"]) if "inc" in state else None  # PCG64


class Generators:
    """As in cold workers, a random generator that the program seeded draws the same numbers in each
    fork, and any other gets a new seed.

    A generator does not show where its seed came from, so this watches the module `random` while
    the program loads. numpy gets its seeds from there too.
    """

    def __init__(self) -> None:
        self.random: Any = None
        self.loading = True
        self.unseeded: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self.unseeded_states: set[int] = set()  # Hashes.
        self.entropies: dict[int, None] = {}  # Of numpy's seeds, in their order.
        self.renewals: list[Callable[[], object]] = []

    def watch(self) -> None:
        finder: Any = self
        if "random" in sys.modules:
            self.wrap(sys.modules["random"])
        else:
            sys.meta_path.insert(0, finder)

    def find_spec(self, name: str, *place: Any) -> Any:
        if name != "random" or self.random or not self.loading:
            return None
        others: list[Any] = [each for each in sys.meta_path if each is not self]
        spec = next(filter(None, (each.find_spec(name, *place) for each in others)), None)
        if spec and getattr(spec.loader, "name", None) == name:  # The loader is this module's own.
            execute = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (execute(module), self.wrap(module))
        return spec

    def wrap(self, random: Any) -> None:
        if not hasattr(random, "SystemRandom"):  # The program has a module of that name.
            return
        self.random, kind = random, random.Random
        self.seed, getstate, setstate = kind.seed, kind.getstate, kind.setstate
        getrandbits = random.SystemRandom.getrandbits

        def note(generator: Any, unseeded: bool) -> None:
            self.unseeded.pop(id(generator), None)
            if unseeded and self.loading:
                self.unseeded[id(generator)] = generator

        def seed(generator: Any, a: Any = None, *more: Any, **named: Any) -> None:
            self.seed(generator, a, *more, **named)
            note(generator, a is None)

        # A library may seed the global generator for a while, and then put it back.
        def get(generator: Any) -> Any:
            state = getstate(generator)
            if self.loading and id(generator) in self.unseeded:
                self.unseeded_states.add(hash(state[1]))
            return state

        def put(generator: Any, state: Any) -> None:
            setstate(generator, state)
            note(generator, hash(tuple(state[1])) in self.unseeded_states)

        def draw(generator: Any, k: int) -> Any:
            bits = getrandbits(generator, k)
            if self.loading and k >= 128 and "numpy.random" in sys.modules:
                # Unpickling makes a generator with no seed, and then overwrites its state.
                if sys._getframe(1).f_globals.get("__name__") != "numpy.random._pickle":
                    self.entropies[bits] = None
            return bits

        self.originals = [(kind, "seed", self.seed), (kind, "getstate", getstate),
                          (kind, "setstate", setstate),
                          (random.SystemRandom, "getrandbits", getrandbits)]
        self.install([(owner, name, new) for (owner, name, _), new
                      in zip(self.originals, (seed, get, put, draw))])
        note(random._inst, True)
        # After the hook with which `random` seeds itself, and before those that the program has yet
        # to register.
        os.register_at_fork(after_in_child=self.renew)

    def install(self, methods: list[Any]) -> None:
        for owner, name, method in methods:
            setattr(owner, name, method)
            if owner is self.random.Random:
                setattr(self.random, name, getattr(self.random._inst, name))

    def prepare(self) -> None:
        self.loading = False
        sys.meta_path[:] = [each for each in sys.meta_path if each is not self]
        if not self.random:
            return
        self.install(self.originals)
        shared = self.random._inst
        if id(shared) not in self.unseeded:
            self.renewals.append(partial(shared.setstate, shared.getstate()))
        self.renewals += [partial(self.seed, each) for each in self.unseeded.values()
                          if each is not shared]
        if "numpy.random" in sys.modules:
            self.prepare_numpy(sys.modules["numpy.random"])
        torch = getattr(sys.modules.get("torch"), "default_generator", None)
        if torch and torch.initial_seed() >> 32:  # Its own seeds have 64 bits.
            self.renewals.append(torch.seed)

    def prepare_numpy(self, numpy: Any) -> None:
        kinds = (numpy.SeedSequence, numpy.BitGenerator, numpy.RandomState)
        found = instances(lambda kind: any(each in getattr(kind, "__mro__", ()) for each in kinds))
        sequences, all_bits, states = ([each for each in found if isinstance(each, kind)]
                                       for kind in kinds)
        shared = numpy.mtrand._rand._bit_generator
        streams: Any = lru_cache(None)(
            lambda kind: {stream_of(kind(each)) for each in self.entropies})

        def is_drawn(sequence: Any) -> bool:
            entropy = getattr(sequence, "entropy", None)
            return isinstance(entropy, int) and entropy in self.entropies

        def is_unseeded(bits: Any) -> bool:
            if stream := stream_of(bits):  # Its state may be another's, as after `jumped`.
                return stream in streams(type(bits)) or (
                    is_drawn(bits._seed_seq) and stream == stream_of(type(bits)(bits._seed_seq)))
            if bits is shared:
                return bits._seed_seq is not None or self.was_put_back(bits)
            return is_drawn(bits._seed_seq)

        def renew_sequence(sequence: Any) -> None:
            sequence.__init__(pool_size=sequence.pool_size)

        def renew_bits(bits: Any) -> None:
            bits.state = type(bits)().state

        def forget_normal(state: Any) -> None:
            """It draws normal numbers in pairs, and may have kept one."""
            state.set_state(state._bit_generator.state)

        unseeded = set(filter(is_unseeded, all_bits))
        self.renewals += [partial(renew_sequence, each) for each in filter(is_drawn, sequences)]
        self.renewals += [partial(renew_bits, each) for each in unseeded]
        self.renewals += [partial(forget_normal, each) for each in states
                          if each._bit_generator in unseeded]

    def was_put_back(self, bits: Any) -> bool:
        """Whether numpy's global generator, though it was seeded, goes on from its first state."""
        first, copy = type(bits)(next(iter(self.entropies), None)), type(bits)()
        copy.state = bits.state
        return copy.random_raw(4).tobytes() in first.random_raw(1 << 18).tobytes()

    def renew(self) -> None:
        """Only in a fork of the template, and not in that fork's own."""
        renewals, self.renewals = self.renewals, []
        for renewal in renewals:
            renewal()


generators = Generators()


def prepare() -> None:
    if hasattr(gc, "unfreeze"):
        gc.unfreeze()  # Or else `instances` would miss what the program has frozen.
    keep_temporary_files()
    generators.prepare()
    template_files[:] = [file for file in instances(is_file) if is_written(file, first_fd=0)]
    flush_template_files()  # Or else each fork would write the same again.
    if hasattr(gc, "freeze"):  # PyPy has none.
        gc.freeze()  # Or else the collector writes to every object, and so copies the heap.


def renew(temp_directory: bytes, home: bytes, directory: bytes) -> None:
    if directory:
        os.environb[b"PWD"] = directory
    if home:
        os.environb[b"HOME"] = home
    if temp_directory:
        inherited = os.environ.get("TMPDIR")
        os.environb[b"TMPDIR"] = temp_directory
        tempfile: Any = sys.modules.get("tempfile")
        if getattr(tempfile, "tempdir", None) == inherited is not None:
            tempfile.tempdir = None
        # The program may have set TMPDIR to a folder that is not the template's own.
        if inherited and os.path.dirname(inherited) == os.path.dirname(os.environ["TMPDIR"]):
            atexit.register(keep_files_in, inherited)  # The last to come is the first to run.
