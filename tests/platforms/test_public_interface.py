"""Public names and arguments are promises. After adding one, run this file as a program to record it."""

import importlib
import inspect
from pathlib import Path

import lanewise

RECORD = Path(__file__).with_name("public_interface.txt")
MODULES = ["lanewise", "lanewise.gpu", "lanewise.puzzles", "lanewise.sim", "lanewise.sparse"]


def signature(function):
    found = inspect.signature(function)
    parameters = [p.replace(annotation=p.empty) for p in found.parameters.values() if p.name[0] != "_"]
    return str(found.replace(parameters=parameters, return_annotation=found.empty))


def describe(name, thing):
    """Of a class, only what Lanewise defines: what it inherits changes with Python and SciPy."""
    if not inspect.isclass(thing):
        yield name + (signature(thing) if inspect.isfunction(thing) else "")
        return
    members = {}
    for owner in reversed(thing.__mro__):
        if owner.__module__.startswith("lanewise"):
            members |= vars(owner) | inspect.get_annotations(owner)
    yield name + (signature(thing) if "__init__" in members else "")
    for member in sorted(member for member in members if not member.startswith("_")):
        method = getattr(thing, member, None)
        yield f"{name}.{member}{signature(method) if inspect.isroutine(method) else ''}"


def public_interface():
    for module in map(importlib.import_module, MODULES):
        for name in sorted(module.__all__):
            yield from describe(f"{module.__name__}.{name}", getattr(module, name))
    yield from (f"lanewise.info().{field}" for field in vars(lanewise.info()))


def test_the_public_interface_is_as_recorded():
    assert list(public_interface()) == RECORD.read_text().splitlines()


if __name__ == "__main__":
    RECORD.write_text("".join(f"{line}\n" for line in public_interface()))
