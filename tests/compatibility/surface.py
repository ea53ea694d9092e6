"""Prints the public surface of whichever `compile_cache` it imports, one fact on each line.

A later release may add facts and must keep every one. With `--record`, the names that a module
merely imports are left out, and the server's routes are added.
"""

import ast
import dataclasses
import importlib
import inspect
import os
import pkgutil
import socket
import sys
import tempfile
import typing
from unittest import mock

import click
import msgspec

import compile_cache
import compile_cache.protocol


def command_facts(command, name="cachectl"):
    yield f"flags: {name}"
    context = click.Context(command)
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    for position, argument in enumerate(arguments):
        yield f"flags: {name} takes {argument.name.upper()} as argument {position}"
    yield f"flags: {name} requires {[each.name for each in command.params if each.required]}"
    for option in (each for each in command.params if isinstance(each, click.Option)):
        for flag in option.opts + option.secondary_opts:
            takes = "no value" if option.is_flag else "values" if option.multiple else "a value"
            yield f"flags: {name} {flag} takes {takes}"
            if type(option.default) in (str, int):
                yield f"flags: {name} {flag} defaults to {option.default!r}"
            for choice in getattr(option.type, "choices", ()):
                yield f"flags: {name} {flag} accepts {choice}"
            if option.envvar:
                yield f"variables: {name} {flag} is {option.envvar}"
    if isinstance(command, click.Group):
        for each in command.list_commands(context):
            yield from command_facts(command.get_command(context, each), f"{name} {each}")


def job_facts():
    """Runs a small job, to see which variables it reads and what the public calls return."""
    read = set()
    environment = type(os.environ)
    get_item = environment.__getitem__

    def noting(self, name):
        read.add(name)
        return get_item(self, name)

    # The port is ours and does not listen, so the job's lookups fail at once.
    with socket.socket() as port, tempfile.TemporaryDirectory() as folder:
        port.bind(("127.0.0.1", 0))
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = folder
        with mock.patch.object(environment, "__getitem__", noting):
            compile_cache.enable(f"127.0.0.1:{port.getsockname()[1]}", mode="read-only")
            lazy = importlib.import_module("compile_cache.lazy")
            lazy.load("0" * 32)
        stats = compile_cache.stats()

    yield from (f"variables: a job reads {n}" for n in read if n.startswith("COMPILE_CACHE_"))
    for module in (compile_cache, lazy):
        for name in module.__all__:
            yield from name_facts(f"names: {module.__name__}.{name}", getattr(module, name))
    yield from name_facts("names: the result of stats()", type(stats))
    yield from name_facts("names: an event of stats()", type(stats.events[0]))
    graph = lazy.extract(lambda x: x + x, sys.modules["torch"].ones(2))
    yield f"names: extract() returns a {type(graph).__name__} whose hash is a {type(graph.hash)}"


def protocol_facts(own_names_only):
    package = compile_cache.protocol
    for found in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        module = importlib.import_module(found.name)
        for name in defined_names(module) if own_names_only else dir(module):
            if not name.startswith("_"):
                yield from name_facts(f"protocol: {found.name}.{name}", getattr(module, name))


def defined_names(module):
    for statement in ast.parse(inspect.getsource(module)).body:
        if isinstance(statement, ast.ClassDef | ast.FunctionDef):
            yield statement.name
        elif isinstance(statement, ast.Assign):
            yield from (target.id for target in statement.targets)
        elif isinstance(statement, ast.AnnAssign):
            yield statement.target.id


def name_facts(name, value):
    yield name
    if typing.get_origin(value) is typing.Literal:
        yield from (f"{name} allows {each!r}" for each in typing.get_args(value))
    elif inspect.isfunction(value):
        yield from function_facts(name, value)
    elif isinstance(value, type) and value.__module__.startswith("compile_cache"):
        yield from class_facts(name, value)


def function_facts(name, function):
    parameters = inspect.signature(function).parameters.values()
    for position, each in enumerate(parameters):
        where = "by keyword" if each.kind == each.KEYWORD_ONLY else f"at {position}"
        yield f"{name} takes {each.name} {where}"
    yield f"{name} requires {[each.name for each in parameters if each.default is each.empty]}"


def class_facts(name, cls):
    fields = []
    if issubclass(cls, msgspec.Struct):
        described, config = msgspec.structs.fields(cls), cls.__struct_config__
        fields = [each.encode_name for each in described]
        yield f"{name} requires {[each.name for each in described if each.required]}"
        yield f"{name} is {'an array' if config.array_like else 'a map'} tagged {config.tag}"
        if not config.array_like:
            parameters = inspect.signature(cls).parameters.values()
            keywords = (each.name for each in parameters if each.kind == each.KEYWORD_ONLY)
            yield from (f"{name} takes only by keyword {keyword}" for keyword in keywords)
    elif dataclasses.is_dataclass(cls):
        fields = [each.name for each in dataclasses.fields(cls)]
    elif issubclass(cls, Exception):
        yield f"{name} is an exception"
    for position, field in enumerate(fields):
        yield f"{name} has field {position:02} {field}"
    for member in vars(cls).keys() - set(fields):
        if member == "__call__" or not member.startswith("_"):
            yield f"{name}.{member}"


def released_route_facts():
    from compile_cache_service.api.app import routed_app

    paths = routed_app(mock.MagicMock(), mock.MagicMock()).openapi()["paths"]
    yield from (f"routes: {method.upper()} {path}" for path in paths for method in paths[path])
    # This one is answered ahead of FastAPI, which does not list it.
    yield "routes: POST /v1/namespaces/{namespace}/lookup"


def main():
    from compile_cache.cli.root import cachectl

    is_recording = "--record" in sys.argv
    facts = {*command_facts(cachectl), *protocol_facts(is_recording), *job_facts()}
    if is_recording:
        facts.update(released_route_facts())
    print("\n".join(sorted(facts)))


if __name__ == "__main__":
    main()
