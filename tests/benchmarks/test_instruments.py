"""The benchmark's figures are only as good as what counts them."""

import json
import socket
import subprocess
import threading

import pytest

from benchmarks.compiler import CountingCompiler
from benchmarks.machine import JobFailed, fresh_machine
from benchmarks.proxy import LOOPBACK, Traffic, counting_proxy


def test_the_proxy_counts_bytes_and_exchanges_not_packets():
    question, answer = b"?" * 1_000_000, b"!" * 3_000_000

    def serve(listener):
        with listener.accept()[0] as connection, connection.makefile("rb") as stream:
            while stream.read(len(question)) == question:
                connection.sendall(answer)

    with socket.create_server((LOOPBACK, 0)) as listener:
        threading.Thread(target=serve, args=(listener,), daemon=True).start()
        with (
            counting_proxy(listener.getsockname()[1]) as proxy,
            socket.create_connection((LOOPBACK, proxy.port), timeout=30) as job,
            job.makefile("rb") as stream,
        ):
            for _ in range(2):
                job.sendall(question)
                assert stream.read(len(answer)) == answer
            job.shutdown(socket.SHUT_WR)
            assert stream.read() == b""

    assert proxy.traffic == Traffic(bytes_down=6_000_000, bytes_up=2_000_000, round_trips=2)


def test_the_compiler_counts_builds_but_not_queries(tmp_path):
    compiler = CountingCompiler(tmp_path)
    source, program = tmp_path / "a source.cpp", tmp_path / "program"
    source.write_text("int main() { return 7; }")

    subprocess.run([compiler.path, "--version"], check=True)
    assert compiler.builds() == 0

    subprocess.run([compiler.path, source, "-o", program], check=True)
    assert compiler.builds() == 1
    assert subprocess.call([program]) == 7


def test_a_fresh_machine_inherits_no_cache_and_leaves_nothing(monkeypatch):
    monkeypatch.setenv("COMPILE_CACHE_MODE", "off")
    monkeypatch.setenv("TORCHINDUCTOR_VEC_ISA_OK", "1")
    with fresh_machine() as machine:
        job = machine.run(["-c", "import json, os; print(json.dumps(dict(os.environ)))"], {})

    seen = json.loads(job.stdout)
    assert not seen.keys() & {"COMPILE_CACHE_MODE", "TORCHINDUCTOR_VEC_ISA_OK"}
    for variable in ("HOME", "TMPDIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"):
        assert seen[variable].startswith(str(machine.root))
    assert not machine.root.exists()


def test_a_failed_job_says_why():
    with fresh_machine() as machine, pytest.raises(JobFailed, match="out of luck"):
        machine.run(["-c", "raise SystemExit('out of luck')"], {})
