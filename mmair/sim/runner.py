"""Drives a launch to its end, on as many cores as help, and sums up what it did."""

from __future__ import annotations

import math
import sys
import threading
import time
from collections import Counter
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import closing

import numpy as np

from mmair.errors import KernelFault, Location
from mmair.isa.targets import WARP, WARPGROUP
from mmair.sim import host
from mmair.sim.engine import loader
from mmair.sim.faults import describe
from mmair.sim.launch import Launch
from mmair.sim.native import layout
from mmair.sim.program import Handler
from mmair.sim.progress import Meter
from mmair.sim.report import Line, Report
from mmair.sim.state import Counters, Machine, Status
from mmair.sim.witness import Witness

SLICE_STEPS = 20_000
"""The engine comes back to Python this often, which is when Ctrl-C is noticed."""
ALONE_SECONDS = 0.05
"""A shorter run uses one core, and so always meets the same fault first."""
POLL_SECONDS = 0.1
MAX_WORKERS = 16
SHOWN_WARNINGS = 10


class Runner:
    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self.advance = loader.advance()
        self.stopping = threading.Event()
        self.printed: list[str] = []

    def run(self) -> Report:
        started = time.perf_counter()
        first = self.launch.add_machine()
        self._drive(first, started + ALONE_SECONDS)
        if first.status == Status.RUNNING:
            self._share_out()
        failed = [machine for machine in self.launch.machines if machine.status == Status.FAULT]
        if failed:
            machine = min(failed, key=lambda machine: machine.cluster)
            raise describe(Witness(self.launch, machine), machine.fault)
        return self._report(time.perf_counter() - started)

    def _drive(self, machine: Machine, until: float = math.inf) -> None:
        while (
            machine.status == Status.RUNNING
            and time.perf_counter() < until
            and not self.stopping.is_set()
        ):
            self.advance(int(machine), SLICE_STEPS)
            if machine.status == Status.HOST_CALL:
                if text := host.serve(self.launch, machine):
                    self.printed.append(text)
                    sys.stdout.write(text)
                machine.status = Status.RUNNING
        if machine.status == Status.FAULT:
            self.stopping.set()

    def _workers(self) -> int:
        """Blocks that print or share flags run in order."""
        steps = self.launch.program.steps
        flagging = (Handler.LOAD, Handler.STORE, Handler.ATOMIC, Handler.COPY_BULK)
        if any(
            step.host == "vprintf" or (step.handler in flagging and step.fields.get("strong"))
            for step in steps
        ):
            return 1
        waiting = math.prod(self.launch.shape.clusters) - self.launch.next_cluster[0]
        return max(1, min(loader.cores(), MAX_WORKERS, waiting + 1))

    def _share_out(self) -> None:
        launch = self.launch
        for _ in range(self._workers() - 1):
            launch.add_machine()
        name, total = launch.program.entry.name, launch.machines[0].clusters
        with ThreadPoolExecutor(len(launch.machines)) as pool, closing(Meter(name, total)) as meter:
            try:
                jobs = [pool.submit(self._drive, machine) for machine in launch.machines]
                while (state := wait(jobs, POLL_SECONDS, FIRST_EXCEPTION)).not_done:
                    if any(job.exception() for job in state.done):
                        break
                    meter.update(sum(machine.finished_clusters for machine in launch.machines))
            finally:
                self.stopping.set()
        for job in jobs:
            job.result()

    def _warnings(self) -> list[KernelFault]:
        """The first of each kind at each source line."""
        found: dict[tuple[int, Location], KernelFault] = {}
        count = len(self.launch.program.steps)
        for machine in self.launch.machines:
            witness = Witness(self.launch, machine)
            for pc in np.flatnonzero(machine.warnings.columns(count)["problem"]).tolist():
                fault = machine.warnings[pc]
                if sum(problem == fault.problem for problem, _ in found) < SHOWN_WARNINGS:
                    found.setdefault(
                        (fault.problem, witness.location(pc)), describe(witness, fault)
                    )
        return list(found.values())

    def _report(self, seconds: float) -> Report:
        launch, steps = self.launch, self.launch.program.steps
        tables = [machine.counters.columns(len(steps)) for machine in launch.machines]
        counts = {
            name: np.sum([table[name] for table in tables], axis=0).tolist()
            for name in layout(Counters)[0]
        }
        lines: dict[tuple[str, int], Counter[str]] = {}
        places: dict[tuple[str, int], Location] = {}
        mmas: Counter[str] = Counter()
        multiply_adds, previous = 0, None
        for pc, step in enumerate(steps):
            instruction, executed = step.instruction, counts["executed"][pc]
            if not executed:
                continue
            place = instruction.origin or instruction.location
            places.setdefault((place.file, place.line), place)
            line = lines.setdefault((place.file, place.line), Counter())
            line["instructions"] += executed * (instruction is not previous)
            previous = instruction
            # The loads behind a wmma fragment are the simulator's own, not the card's.
            line["bank_conflicts"] += counts["bank_conflicts"][pc] * (
                not instruction.opcode.startswith("wmma")
            )
            line["sectors"] += counts["sectors"][pc]
            if product := step.fields.get("product"):
                multiply_adds += executed * product.multiply_adds
                executed //= WARPGROUP // WARP if product.wgmma else 1
                line["mmas"] += executed
                mmas[instruction.opcode] += executed
        notes = [
            each.location.annotate(f"warning: {each.message}")
            for each in self._warnings()
            if each.location
        ]
        return Report(
            kernel=launch.program.entry.name,
            card=launch.image.card,
            instructions=sum(line["instructions"] for line in lines.values()),
            mmas=dict(mmas),
            multiply_adds=multiply_adds,
            global_bytes_read=sum(counts["global_read"]),
            global_bytes_written=sum(counts["global_written"]),
            shared_bytes_read=sum(counts["shared_read"]),
            shared_bytes_written=sum(counts["shared_written"]),
            lines=tuple(
                Line(
                    places[key],
                    line["instructions"],
                    line["bank_conflicts"],
                    line["sectors"],
                    line["mmas"],
                )
                for key, line in sorted(lines.items())
            ),
            seconds=seconds,
            output="".join(self.printed),
            warnings=tuple(notes),
        )
