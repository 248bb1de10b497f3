"""Imports go one way, and the released surface stays."""

import ast
import graphlib
import inspect
import json
import re

from oracles import ROOT

import paclti
from paclti.cli.main import commands

PACKAGE = ROOT / "src" / "paclti"


def imported_parts(path):
    for node in ast.parse(path.read_text(encoding="utf-8")).body:
        if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "paclti":
            yield from node.module.split(".")[1:2] or [alias.name for alias in node.names]


def test_imports_between_packages_go_one_way():
    uses = {}
    for path in PACKAGE.glob("*/**/*.py"):
        own = path.relative_to(PACKAGE).parts[0]
        uses.setdefault(own, set()).update(set(imported_parts(path)) - {own})
    assert len(list(graphlib.TopologicalSorter(uses).static_order())) > 5  # it raises on a circle


def surface(certificate):
    """Every public name, argument, attribute, flag and JSON key, each as one string."""

    def keys(value, path):
        for key, inner in value.items() if isinstance(value, dict) else ():
            yield f"{path}.{key}"
            yield from keys(inner, f"{path}.{key}")

    def arguments(function, path):
        yield path
        if inspect.isfunction(function):
            yield from (f"{path}({name})" for name in inspect.signature(function).parameters)

    found = set(keys(certificate.to_dict(), "json"))
    for name in paclti.__all__:
        found |= set(arguments(getattr(paclti, name), name))
    instances = [certificate, certificate.plot, certificate.model(), certificate.diagnose(), paclti.running_example()]
    for owner in [*instances, *(getattr(paclti, name) for name in paclti.__all__ if name[0].isupper())]:
        kind = owner if isinstance(owner, type) else type(owner)
        for name in {*dir(owner), *getattr(kind, "__dataclass_fields__", ())} - {*dir(Exception), *dir(tuple)}:
            if not name.startswith("_"):
                found |= set(arguments(getattr(kind, name, None), f"{kind.__name__}.{name}"))
    for name, command in commands.commands.items():
        found |= {f"paclti {name} {flag}" for each in command.params for flag in each.opts + each.secondary_opts}
    return found


def test_all_that_was_released_is_still_there(cert):
    released = json.loads((ROOT / "tests" / "files" / "released.json").read_text(encoding="utf-8"))
    assert len(released) > 400
    assert set(released) - surface(cert) == set()


def test_the_engine_knows_nothing_of_linear_systems():
    for package in ("core", "bounds", "service", "assessment", "checks", "certificate"):
        for path in (PACKAGE / package).rglob("*.py"):
            assert not re.search(r"paclti\.(linear|matrices)\b", path.read_text(encoding="utf-8")), path.name
