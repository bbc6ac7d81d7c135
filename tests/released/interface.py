"""Prints the public interface of whichever `automorph_sdk` is imported, as a JSON list of lines."""

import inspect
import json
from importlib import import_module
from pathlib import Path

import click

import automorph_sdk
from automorph_sdk.cli import app


def parameters(label, function):
    for name, parameter in inspect.signature(function).parameters.items():
        if name not in ("self", "cls") and parameter.kind in (
            parameter.POSITIONAL_OR_KEYWORD,
            parameter.KEYWORD_ONLY,
        ):
            yield f"{label}({name}=)"


def names(package):
    module = import_module(package)
    for name in getattr(module, "__all__", ()):
        value = getattr(module, name)
        yield f"{package}.{name}"
        if inspect.isfunction(value):
            yield from parameters(f"{package}.{name}", value)


def commands(label, command):
    yield label
    yield from (
        f"{label} {flag}" for option in command.params for flag in option.opts if flag.startswith("-")
    )
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from commands(f"{label} {name}", command.get_command(context, name))


root = Path(automorph_sdk.__file__).parent
found = [".".join(path.parent.relative_to(root.parent).parts) for path in root.rglob("__init__.py")]
packages = [package for package in found if ".generated" not in package]
group = next(value for value in vars(app).values() if isinstance(value, click.Group))
lines = [*(line for package in packages for line in names(package)), *commands("automorph", group)]
print(json.dumps(lines))
