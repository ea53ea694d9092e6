"""Reads a job's settings from COMPILE_CACHE_* variables, as people really type them."""

import dataclasses
import getpass
import hashlib
import os
import re
import sys
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeVar, get_args

from compile_cache.keys.libraries import normalised
from compile_cache.locations import parse as parse_url
from compile_cache.paths import expanded
from compile_cache.protocol.limits import MAX_LABEL_LENGTH
from compile_cache.protocol.names import DEFAULT_NAMESPACE, parse_namespace
from compile_cache.quantities import parse_seconds, parse_size
from compile_cache.signing import parse_public_keys

T = TypeVar("T")
Mode = Literal["read-write", "read-only", "verify", "off"]

PREFIX = "COMPILE_CACHE_"


@dataclass(frozen=True)
class Settings:
    """Holds the parsed COMPILE_CACHE_* variables, which docs/client.md describes."""

    url: str  # one or more locations; see locations.py
    token: str = field(repr=False)
    namespace: str
    mode: Mode
    job: str
    is_labelled: bool  # the user chose the label; a scheduler's id changes with each run
    rank: int
    timeout: float
    local_dir: Path
    local_size: int
    # If this is on, Dynamo's frames are cached, so that a hit skips tracing. None turns it on for
    # the releases of torch and Python that have been audited.
    frames: bool | None
    ca_file: Path | None  # certificates to trust besides the system's
    max_wait: float  # the most that a process may lose by waiting for others' compiles
    signing_key_file: Path | None
    # If any public keys are given, nothing is loaded unless one of them has signed it.
    trusted_keys: tuple[bytes, ...]
    # The code of these libraries is taken to read nothing that a key cannot see.
    vouched_for: tuple[str, ...] = ()

    def at(self, location: str) -> "Settings":
        return dataclasses.replace(self, url=location)

    def host_folder(self, url: str) -> Path:
        """Makes a private folder for what this host keeps on behalf of a bucket or an archive."""
        name = f"host-{os.getuid()}-{hashlib.sha256(os.fsencode(url)).hexdigest()[:16]}"
        (folder := self.local_dir / name).mkdir(0o700, parents=True, exist_ok=True)
        if folder.lstat().st_uid != os.getuid():
            raise PermissionError(f"{folder} is not private to this user")
        return folder


def parse_mode(text: str) -> Mode:
    modes: tuple[Mode, ...] = get_args(Mode)
    for mode in modes:
        if re.sub(r"[-_\s]", "", text.lower()) == mode.replace("-", ""):
            return mode
    raise ValueError(f"{text!r} is not one of {', '.join(modes)}")


def parse_switch(text: str) -> bool:
    if (word := text.lower()) not in ("1", "on", "true", "yes", "0", "off", "false", "no"):
        raise ValueError(f"{text!r} is neither on nor off")
    return word in ("1", "on", "true", "yes")


def _existing_file(text: str) -> Path:
    if "-----BEGIN" in text:  # not echoed: it may be a private key
        raise ValueError("it must name a file, and not hold the file's text")
    if not (path := Path(expanded(text)).absolute()).is_file():
        raise ValueError(f"{path} is not a file")
    return path


def _parse_libraries(text: str) -> tuple[str, ...]:
    names = re.findall(r"""[^\s,;"']+""", text)
    for name in names:
        if not re.fullmatch(r"\w[\w.-]*", name):
            raise ValueError(f"{name!r} is not a library's name; its version is found for you")
    return tuple(sorted({normalised(name.partition(".")[0]) for name in names}))


def _parse_token(text: str) -> str:
    if not re.fullmatch(r"[!-~]+", text):
        raise ValueError("the token must be one word of ASCII characters")
    return text


def _read_token(path: str) -> str:
    try:
        text = Path(expanded(path)).read_text("utf-8-sig", errors="replace")
    except OSError as error:  # the name is not echoed: it may be the token itself
        raise ValueError(f"the file cannot be read ({error.strerror})") from None
    return _parse_token(text.strip())


def _read_public_keys(path: str) -> tuple[bytes, ...]:
    return parse_public_keys(Path(expanded(path)).read_text("utf-8-sig", errors="replace"))


def read_settings(environment: Mapping[str, str]) -> Settings | None:
    """Returns None if the cache is off. Raises a ValueError that names any variable at fault."""

    def read(name: str, parse: Callable[[str], T], default: T) -> T:
        text = environment.get(PREFIX + name, "").strip()
        try:
            return parse(text) if text else default
        except (ValueError, OSError) as error:
            raise ValueError(f"{PREFIX}{name}: {error}") from None

    mode: Mode = read("MODE", parse_mode, "read-write")
    if mode == "off" or not (url := read("URL", parse_url, "")):
        return None
    for name in ("TRUSTED_KEYS", "TRUSTED_KEYS_FILE"):
        # A secret may have failed to expand. If that counted as unset, anything could load.
        if not environment.get(PREFIX + name, "unset").strip():
            raise ValueError(f"{PREFIX}{name}: it is empty; give a key, or unset it")
    listed: tuple[bytes, ...] = read("TRUSTED_KEYS", parse_public_keys, ())
    in_file: tuple[bytes, ...] = read("TRUSTED_KEYS_FILE", _read_public_keys, ())
    read("SHORTCUTS", parse_switch, True)  # only checked here; see shortcuts.py
    local_dir = read("LOCAL_DIR", str, "") or _beside_inductor(environment)
    return Settings(
        url=url,
        token=read("TOKEN", _parse_token, "") or read("TOKEN_FILE", _read_token, ""),
        namespace=read("NAMESPACE", parse_namespace, DEFAULT_NAMESPACE),
        mode=mode,
        job=as_label(read("JOB", str, "") or _default_job(environment)),
        is_labelled=bool(read("JOB", str, "")),
        rank=_rank(environment),
        timeout=read("TIMEOUT", parse_seconds, 2.0),
        local_dir=Path(expanded(local_dir)).absolute(),
        local_size=read("LOCAL_SIZE", parse_size, 5 << 30),
        frames=read("FRAMES", parse_switch, None),
        ca_file=read("CA_FILE", _existing_file, None),
        max_wait=read("MAX_WAIT", parse_seconds, 300.0),
        signing_key_file=read("SIGNING_KEY_FILE", _existing_file, None),
        trusted_keys=listed + in_file,
        vouched_for=read("VOUCH_FOR", _parse_libraries, ()),
    )


def as_label(text: str, limit: int = MAX_LABEL_LENGTH) -> str:
    """Returns text that the protocol accepts, whatever bytes a file name or a variable held."""
    return text.encode(errors="replace").decode()[:limit]


def _default_job(environment: Mapping[str, str]) -> str:
    for name in ("SLURM_JOB_ID", "TORCHELASTIC_RUN_ID"):
        # When it is given no id, torchrun has "none" or makes up a UUID.
        job = environment.get(name, "").strip()
        if not re.fullmatch(r"|none|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", job):
            return job
    return script_name()


def script_name() -> str:
    script = Path(sys.argv[0]) if sys.argv else Path()
    name = script.parent.name if script.name == "__main__.py" else script.name
    return "python" if name in ("", "-", "-c") else name


def _rank(environment: Mapping[str, str]) -> int:
    for name in ("RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK"):
        if re.fullmatch(r"[0-9]{1,9}", rank := environment.get(name, "").strip()):
            return int(rank)
    return 0


def _beside_inductor(environment: Mapping[str, str]) -> Path:
    """Returns a folder inside Inductor's, so that whoever moves or wipes that takes this too."""
    if folder := environment.get("TORCHINDUCTOR_CACHE_DIR"):
        return Path(folder, "compile_cache")
    try:
        user = re.sub(r'[\\/:*?"<>|]', "_", getpass.getuser())
    except (KeyError, OSError):  # a container's user need not have a name
        user = "unnamed"
    return Path(tempfile.gettempdir(), f"torchinductor_{user}", "compile_cache")
