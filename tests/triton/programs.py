from tests.support.machines import ROOT

JOBS = ROOT / "tests/triton/jobs"
PLAIN, TUNED, HELPERS, INDUCTOR, MATMUL = (
    JOBS / f"{name}.py" for name in ("plain", "tuned", "helpers", "inductor", "matmul")
)
