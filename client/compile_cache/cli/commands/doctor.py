"""`cachectl doctor`"""

import os
import sys
from collections.abc import Iterator

import click
from click.core import ParameterSource
from msgspec import Struct

from compile_cache import locations
from compile_cache.cli.credentials import token_flags
from compile_cache.cli.failure import ExitCode
from compile_cache.cli.listing import print_answer
from compile_cache.cli.options import json_option, url_option, value_option
from compile_cache.cli.text import counted, printable
from compile_cache.findings import Finding, skipped, warning

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red", "skipped": None}
# By the first check that failed.
_EXIT_CODES = {
    **dict.fromkeys(["connection", "tls", "server", "store", "round trip"], ExitCode.UNAVAILABLE),
    **dict.fromkeys(["token", "rights"], ExitCode.DENIED),
}


class Diagnosis(Struct):
    ok: bool
    checks: list[Finding]


@click.command()
@value_option(
    "--namespace", "NAME", "Check this namespace. The default is COMPILE_CACHE_NAMESPACE."
)
@click.option("--python", metavar="PATH", help="Check this interpreter instead of cachectl's own.")
@click.option("--skip-torch", is_flag=True, help="Check only the settings and the server.")
@click.option("--strict", is_flag=True, help="Fail on a warning too.")
@json_option
@url_option
@click.pass_context
def doctor(
    context: click.Context,
    namespace: str | None,
    python: str | None,
    skip_torch: bool,
    strict: bool,
    as_json: bool,
    url: str,
) -> None:
    """Check that jobs on this machine can use the cache.

    Run it with the job's variables set. It stores nothing and changes no statistics.
    """
    findings = []
    interpreter = None if skip_torch else python or sys.executable
    for finding in _examine(_variables(context, url, namespace), url, interpreter):
        findings.append(finding)
        if not as_json:
            _print(finding)
    failures = [each for each in findings if each.status == "failed"]
    warnings = [each for each in findings if each.status == "warning"]
    passed = not (failures or (strict and warnings))
    summary = f"{counted(len(failures), 'failure')}, {counted(len(warnings), 'warning')}."
    print_answer(Diagnosis(passed, findings), as_json, ["", summary])
    if not passed:
        context.exit(_EXIT_CODES.get(failures[0].check if failures else "", ExitCode.FAILED))


def _variables(context: click.Context, url: str, namespace: str | None) -> dict[str, str]:
    """Returns the job's variables, with those that a flag overrides replaced."""
    variables = dict(os.environ)
    token, token_file = token_flags()
    flags = {
        "URL": url if context.get_parameter_source("url") != ParameterSource.DEFAULT else None,
        "NAMESPACE": namespace,
        "TOKEN": token,
        "TOKEN_FILE": token_file,
        "CA_FILE": context.meta.get("--ca-file"),
    }
    if token_file:
        variables.pop("COMPILE_CACHE_TOKEN", None)
    return variables | {f"COMPILE_CACHE_{name}": value for name, value in flags.items() if value}


def _examine(variables: dict[str, str], url: str, python: str | None) -> Iterator[Finding]:
    from compile_cache.cli.doctor import environment, interpreter, server, store

    settings, findings = environment.check_settings(variables)
    yield from findings
    if settings:
        if not os.environ.get("COMPILE_CACHE_URL", "").strip():
            fix = f"Before you start a job, run: export COMPILE_CACHE_URL={settings.url}"
            yield warning("settings", "The URL comes from --url, which a job does not see.", fix)
        yield environment.check_signing(settings)
        yield environment.check_local_folder(settings)
        for place in (places := locations.split(settings.url)):
            if locations.is_server(place):
                yield from server.ServerChecks(settings.at(place)).run()
            else:
                yield from store.check_store(settings.at(place), is_last=place == places[-1])
    else:
        yield skipped("server", "The settings check failed.")
    if python:
        yield from interpreter.check_interpreter(python, url)
    else:
        yield skipped("torch", "You gave --skip-torch.")


def _print(finding: Finding) -> None:
    status = click.style(f"{finding.status:8}", fg=_COLOURS[finding.status])
    click.echo(f"{status} {finding.check:13} {printable(finding.detail)}")
    if finding.fix:
        click.echo(f"{'':22} Fix: {printable(finding.fix)}")
