"""Has the job's interpreter examine itself, so that this process never imports torch."""

import os
import subprocess
import tempfile
from pathlib import Path

import msgspec

from compile_cache.findings import Finding, failed
from compile_cache.settings import PREFIX

WAIT_SECONDS = 600
_NOT_INSTALLED = 77
_PROGRAM = f"""
import sys
active = "compile_cache.hooks" in sys.modules
sys.path[:] = filter(None, sys.path)  # a script does not import from the current folder
try:
    from compile_cache.hooks import diagnosis
except ImportError as error:
    print(error, file=sys.stderr)
    sys.exit({_NOT_INSTALLED})
diagnosis.main(sys.argv[1], active)
"""


def check_interpreter(python: str, url: str) -> list[Finding]:
    with tempfile.TemporaryDirectory(prefix="cachectl-doctor-") as folder:
        report = Path(folder, "report")
        report.touch()
        # The hooks go in as they do in a job, but look nothing up and leave no file.
        variables = {
            PREFIX + "URL": url,
            PREFIX + "MODE": "off",
            "TORCHINDUCTOR_CACHE_DIR": folder,
            "TRITON_CACHE_DIR": folder,
        }
        try:
            done = subprocess.run(
                [python, "-c", _PROGRAM, report],
                env=os.environ | variables,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=WAIT_SECONDS,
            )
        except OSError as error:
            detail = f"{python} cannot be run: {error.strerror}."
            return [failed("hook", detail, "Give --python the path of the job's interpreter.")]
        except subprocess.TimeoutExpired:
            detail = f"Checking torch took more than {WAIT_SECONDS} s."
            return [failed("torch", detail, "See what holds up `python -c 'import torch'`.")]
        findings = msgspec.json.Decoder(Finding).decode_lines(report.read_bytes())
    last_line = "".join(done.stderr.strip().splitlines()[-1:])
    if done.returncode == _NOT_INSTALLED:
        detail = f"{python} lacks this release of the client ({last_line})."
        return [failed("hook", detail, f"Install torch-compile-cache with `{python} -m pip`.")]
    if done.returncode or not findings:
        detail = f"Checking torch ended with status {done.returncode}: {last_line}"
        fix = "Check that this interpreter can run torch.compile, with torch 2.11 to 2.16."
        findings.append(failed("torch", detail, fix))
    return findings
