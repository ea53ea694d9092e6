"""Runs a command on the stand-in driver: python -m tests.gpu.stand_in COMMAND..."""

import os
import subprocess
import sys
import tempfile

from tests.gpu import stand_in

if len(sys.argv) < 2:
    sys.exit(__doc__)
with tempfile.TemporaryDirectory(prefix="stand-in-") as folder:
    try:
        variables = stand_in.build(folder)
    except stand_in.Unavailable as error:
        sys.exit(str(error))
    sys.exit(subprocess.call(sys.argv[1:], env=os.environ | variables))
