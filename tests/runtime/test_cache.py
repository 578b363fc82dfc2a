import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from mmair.runtime import cache, memoize, ptxas
from tests.runtime.programs import echo_ptx
from tests.runtime.standin import ROOT

pytestmark = pytest.mark.usefixtures("fresh_cache")


class Builder:
    def __init__(self):
        self.calls = 0

    def __call__(self):
        self.calls += 1
        return b"machine code"


def entries(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_an_entry_is_built_once_for_each_key_and_compiler(monkeypatch):
    build = Builder()
    assert cache.stored(("a", "b"), build) == cache.stored(("a", "b"), build) == b"machine code"
    assert build.calls == 1
    cache.stored(("ab", ""), build)
    assert build.calls == 2
    monkeypatch.setattr(cache, "_sources", lambda: "another version")
    cache.stored(("a", "b"), build)
    assert build.calls == 3


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-1], lambda b: b[:-1] + b"?"])
def test_a_damaged_entry_is_rebuilt(fresh_cache, damage):
    build = Builder()
    cache.stored(("a",), build)
    (entry,) = entries(fresh_cache)
    entry.write_bytes(damage(entry.read_bytes()))
    assert cache.stored(("a",), build) == cache.stored(("a",), build) == b"machine code"
    assert build.calls == 2


def test_a_cache_that_cannot_be_written_only_costs_time(fresh_cache):
    fresh_cache.write_text("a file where the folder should be")
    assert cache.stored(("a",), Builder()) == b"machine code"


def test_no_cache_turns_off_memory_and_disk(fresh_cache, monkeypatch):
    build = Builder()
    remembered = memoize(lambda key: cache.stored((key,), build))
    remembered("a")
    entries(fresh_cache)[0].unlink()
    remembered("a")
    assert build.calls == 1
    monkeypatch.setenv("MMAIR_NO_CACHE", "1")
    remembered("a"), remembered("a")
    assert (build.calls, entries(fresh_cache)) == (3, [])


def test_cubins_are_keyed_by_source_target_and_ptxas(fresh_cache, monkeypatch):
    assemble = ptxas.assemble.__wrapped__
    text = echo_ptx(["u32"])
    for source, arch in (text, "sm_80"), (text, "sm_80"), (text, "sm_90"), (text + " ", "sm_80"):
        assemble(source, arch)
    monkeypatch.setattr(ptxas, "version", lambda: "99.0.0")
    assemble(text, "sm_80")
    assert len(entries(fresh_cache)) == 4


def test_threads_and_processes_share_entries(fresh_cache):
    script = """
from mmair.runtime.cache import stored
for key in range(40):
    assert stored((str(key),), lambda: bytes([key]) * 100_000) == bytes([key]) * 100_000
"""
    command = [sys.executable, "-c", script]
    processes = [subprocess.Popen(command, cwd=ROOT, env=os.environ) for _ in range(3)]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: exec(script, {}), range(3)))
    assert [process.wait(60) for process in processes] == [0, 0, 0]
    assert len(entries(fresh_cache)) == 40
