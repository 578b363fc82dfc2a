"""Whole-process time of `mmair check` and `mmair emit`, beside `python -c "import triton"`.

python -m tests.benchmarks.startup [--peers PYTHON_WITH_TRITON]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"
ROUNDS = 15


def seconds(command, bytecode):
    """As installed: with Python's bytecode and the parser's tables, but no cached result."""
    environment = os.environ | {"MMAIR_NO_CACHE": "1", "PYTHONPYCACHEPREFIX": bytecode}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=environment)
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", default=sys.executable, help="a Python that has Triton")
    commands = {"import triton": [parser.parse_args().peers, "-c", "import triton"]}
    for example, arch in [("gemm_sm80", "sm_80"), ("gemm_sm90", "sm_90a")]:
        mmair, file = [sys.executable, "-m", "mmair"], EXAMPLES / f"{example}.mmair"
        commands[f"check {example}"] = [*mmair, "check", file]
        commands[f"emit {example}"] = [*mmair, "emit", file, "--arch", arch]
    # The commands take turns, so that other work on the machine weighs on all alike.
    with tempfile.TemporaryDirectory() as bytecode:
        rounds = [[seconds(each, bytecode) for each in commands.values()] for _ in range(ROUNDS)]
    best = [min(times) for times in zip(*rounds)]
    print(f"best of {ROUNDS}")
    for name, elapsed in zip(commands, best):
        print(f"{name:16} {elapsed * 1000:5.0f} ms  {elapsed / best[0]:.2f}x")


if __name__ == "__main__":
    main()
