import shlex
import shutil
from pathlib import Path
from typing import NamedTuple

import pytest

from mmair.cli import main

EXAMPLES = Path(__file__).parents[2] / "examples"


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def mmair(capsysbinary, tmp_path, monkeypatch):
    """Runs a command line in a folder of its own that holds copies of the examples."""
    shutil.copytree(EXAMPLES, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MMAIR_TRACEBACK", "1")

    def run(line):
        with pytest.raises(SystemExit) as ended:
            main(shlex.split(line))
        out, err = (each.decode(errors="replace") for each in capsysbinary.readouterr())
        return Outcome(ended.value.code or 0, out, err)

    return run
