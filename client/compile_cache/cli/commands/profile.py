"""`cachectl profile`"""

import struct
from itertools import groupby
from typing import TYPE_CHECKING

import click
import msgspec

from compile_cache.cli.connection import Connection
from compile_cache.cli.failure import ExitCode, Failure
from compile_cache.cli.listing import print_answer
from compile_cache.cli.options import json_option, text, together, url_option, value_option
from compile_cache.cli.text import counted
from compile_cache.errors import DamagedEntry
from compile_cache.protocol.admin import Purge, Purged
from compile_cache.protocol.entries import CONTENT_TYPE, Found, Lookup, Ref
from compile_cache.protocol.frames import FRAME_LENGTH
from compile_cache.protocol.names import DEFAULT_NAMESPACE, digest_of, parse_namespace

if TYPE_CHECKING:
    from compile_cache.profiles.profile import Profile, Shape


class Input(msgspec.Struct):
    function: str
    input: str
    dynamic: bool
    shape: str


class Shown(msgspec.Struct):
    job_id: str
    namespace: str
    key: str
    inputs: list[Input]


def _job_id(value: str) -> str:
    if not text(value).strip():
        raise ValueError("the job id is empty")
    return value.strip()


# Unlike a filter, these are read from a job's variables, since they only say which profile.
_names_a_profile = together(
    click.argument("job_id", type=_job_id),
    value_option(
        "--namespace",
        "NAME",
        "Look in this namespace.",
        parse_namespace,
        default=DEFAULT_NAMESPACE,
        envvar="COMPILE_CACHE_NAMESPACE",
        show_envvar=True,
    ),
    value_option(
        "--tag",
        "TAG",
        "Use this cache key tag, if the job sets one.",
        default="",
        envvar="TORCH_COMPILE_CACHE_KEY_TAG",
        show_envvar=True,
    ),
    json_option,
    url_option,
)


@click.group(invoke_without_command=True)
@click.pass_context
def profile(context: click.Context) -> None:
    """Show or reset a job's shape profile."""
    if context.invoked_subcommand is None:
        click.echo(context.get_help())


@profile.command()
@click.option("--all", "everything", is_flag=True, help="List static inputs too.")
@_names_a_profile
def show(job_id: str, namespace: str, tag: str, everything: bool, as_json: bool, url: str) -> None:
    """List the inputs that the job's next attempt compiles as dynamic.

    JOB_ID is the job's TORCH_COMPILE_JOB_ID.
    """
    ref = _ref(job_id, tag)
    if not (found := _fetch(url, namespace, ref)):
        raise _not_found(job_id, namespace)
    inputs = [
        Input(function, name, *_describe(shape))
        for function, shapes in sorted(found.items())
        for name, shape in sorted(shapes.items())
    ]
    dynamic = [each for each in inputs if each.dynamic]
    total = f"{counted(len(inputs), 'input')} in {counted(len(found), 'frame')}"
    lines = [f"{job_id} has {total}, of which it compiles {len(dynamic):,} as dynamic."]
    for function, its in groupby(inputs if everything else dynamic, lambda each: each.function):
        lines += function, *(f"  {each.input}: {each.shape}" for each in its)
    print_answer(Shown(job_id, namespace, ref.key, inputs), as_json, lines)


@profile.command()
@_names_a_profile
def reset(job_id: str, namespace: str, tag: str, as_json: bool, url: str) -> None:
    """Forget the profile, on the server and on every machine.

    JOB_ID is the job's TORCH_COMPILE_JOB_ID. Its next attempt starts with static shapes.
    """
    ref = _ref(job_id, tag)
    request = Purge(key=ref.key, kind=ref.kind, namespace=namespace)
    result = Connection(url, writes=True).post("/v1/purge", request, Purged)
    if not result.entries:
        raise _not_found(job_id, namespace)
    print_answer(result, as_json, [f"Reset the shape profile of {job_id}."])


def _ref(job_id: str, tag: str) -> Ref:
    from compile_cache.keys.key import SCHEME_PART, key_of
    from compile_cache.profiles.profile import KIND, key_parts

    return Ref(KIND, key_of(KIND, SCHEME_PART | key_parts(job_id, tag)))


def _not_found(job_id: str, namespace: str) -> Failure:
    return Failure(
        f"there is no shape profile for {job_id!r} in the namespace {namespace}; give the job's "
        "TORCH_COMPILE_JOB_ID, and its --namespace and --tag if it sets them",
        ExitCode.NOT_FOUND,
    )


def _fetch(url: str, namespace: str, ref: Ref) -> "Profile":
    """Reads it by the jobs' routes, since the server does not look into entries."""
    from compile_cache.core.bundle import unpack
    from compile_cache.profiles.profile import from_files, join

    connection = Connection(url)
    routes = f"/v1/namespaces/{namespace}"
    request = msgspec.msgpack.encode(Lookup([ref]))
    answer = connection.request("POST", f"{routes}/lookup", request, {"Content-Type": CONTENT_TYPE})
    try:
        [length] = FRAME_LENGTH.unpack_from(answer.data)
        found = msgspec.msgpack.decode(answer.data[FRAME_LENGTH.size :][:length], type=Found)
    except (struct.error, msgspec.DecodeError):
        raise Failure(f"{connection.url} does not answer like a compile cache") from None
    joined: Profile = {}
    try:
        for blob in (variant.blob for entry in found.entries for variant in entry.variants):
            data = connection.request("GET", f"{routes}/blobs/{blob.digest}").data
            if digest_of(data) != blob.digest:
                raise DamagedEntry("the server's copy does not match its digest")
            joined = join(joined, from_files(unpack(data)))
    except DamagedEntry as error:
        raise Failure(f"{error}; `cachectl profile reset` removes it") from None
    return joined


def _describe(shape: "Shape") -> tuple[bool, str]:
    """Returns whether the input is dynamic, and a description of its shape."""
    from compile_cache.profiles.profile import VARIES

    if isinstance(shape.size, tuple):
        size = f"size [{', '.join(shape.size)}]"
        strides = shape.stride if isinstance(shape.stride, tuple) else (shape.stride,)
        # Dynamo makes strides dynamic only where no size is.
        if VARIES not in shape.size and VARIES in strides:
            return True, f"{size}, strides vary"
        return VARIES in shape.size, size
    if shape.scalar == VARIES:
        return True, "any number, or a tensor of any shape"
    return False, f"the number {shape.scalar}"
