"""Reads and writes of up to 16 aligned bytes, in any state space, with every check."""

from __future__ import annotations

from mmair.isa.swizzle import BANK_BYTES, BANKS, CHUNK
from mmair.isa.targets import WARP
from mmair.sim.engine.jit import inline, routine
from mmair.sim.engine.races import touch
from mmair.sim.engine.simd import (
    as_bytes,
    as_i32,
    as_ints,
    as_lanes,
    as_u16,
    as_u32,
    each,
    exchange,
    fill_bytes,
    first,
)
from mmair.sim.engine.warps import LOW_32, complain, ones, operand
from mmair.sim.memory import (
    LOCAL_WINDOW,
    RANK_SHIFT,
    SHARED_START,
    SHARED_WINDOW,
    VARIABLES_WINDOW,
    WINDOW_BITS,
    WINDOW_MIDDLE,
    window_start,
)
from mmair.sim.native import U8, Lanes, Pointer
from mmair.sim.program import Op, Space
from mmair.sim.state import STAGE_BYTES, Access, Block, Problem, Warp

SHARED_BASE = window_start(SHARED_WINDOW)
OFFSET_MASK = (1 << RANK_SHIFT) - 1
SECTOR_SHIFT = 5


@inline
def generic(warp: Warp, op: Op, index: int, space: int, offset: int) -> Lanes:
    """The generic addresses for an operand that points into a state space."""
    address = operand(warp, op, index) + offset
    if space == Space.SHARED or space == Space.CLUSTER:
        address &= LOW_32
    return address + warp.machine.space_starts[space]


@inline
def window_offset(address: int) -> int:
    return (address & (1 << WINDOW_BITS) - 1) - WINDOW_MIDDLE


@inline
def block_at(warp: Warp, address: int) -> Block:
    """The block that has a generic shared address, once that is known to be good."""
    rank = (window_offset(address) >> RANK_SHIFT) - 1
    return warp.block if rank < 0 else warp.machine.blocks[rank]


@inline
def _copy(target: Pointer[U8], source: Pointer[U8], size: int) -> None:
    if size == CHUNK:
        as_ints(target)[0], as_ints(target)[1] = as_ints(source)[0], as_ints(source)[1]
    elif size == 4:
        as_u32(target)[0] = as_u32(source)[0]
    elif size == 8:
        as_ints(target)[0] = as_ints(source)[0]
    elif size == 2:
        as_u16(target)[0] = as_u16(source)[0]
    else:
        for byte in each(ones(size)):
            target[byte] = source[byte]


@routine
def refuse(access: Access, problem: int, address: int, value: int) -> None:
    complain(access.warp, problem, access.lane, address, value).writes = access.writes


@routine
def transfer(access: Access, address: int, size: int, staged: Pointer[U8]) -> bool:
    """Moves bytes between memory and a 16-byte slot of the staging area, unless that is a fault.

    A read leaves the rest of the slot zero. With a size of 0, any address will do.
    """
    warp = access.warp
    machine, counters = warp.machine, access.counters
    window, offset = address >> WINDOW_BITS, window_offset(address)
    access.address = address
    access.new = staged
    bytes = ones(size) << (offset & CHUNK - 1)
    holes = as_ints(staged + STAGE_BYTES)
    if not access.writes:
        as_ints(staged)[0] = as_ints(staged)[1] = holes[0] = holes[1] = 0
    if size == 0:
        return True
    problem, hole_distance = Problem.NONE, 0
    data = staged
    if window == SHARED_WINDOW and access.space != Space.GLOBAL:
        rank, offset = (offset >> RANK_SHIFT) - 1, offset & OFFSET_MASK
        block = block_at(warp, address)
        if not (
            -1 <= rank < machine.block_count
            and SHARED_START <= offset <= machine.shared_limit - size
        ):
            problem = Problem.OUT_OF_BOUNDS
        elif access.space == Space.SHARED and block.rank != warp.block.rank:
            problem = Problem.WRONG_SPACE
        elif not block.live_warps:
            problem = Problem.BLOCK_EXITED
        else:
            data, hole_distance = block.shared + offset, machine.shared_end
            access.old = data
            counters.shared_written += size * access.writes
            counters.shared_read += size * (not access.writes)
            if machine.checks:
                touch(access, machine.shared_pool, block.chunks[offset // CHUNK], bytes)
    elif not 0 < window < machine.region_count:
        problem = Problem.OUT_OF_BOUNDS
    elif window < VARIABLES_WINDOW and access.space == Space.GLOBAL:
        problem = Problem.WRONG_SPACE
    elif not 0 <= offset <= machine.regions[window].size - size:
        problem = Problem.OUT_OF_BOUNDS
    elif window == LOCAL_WINDOW:
        data = warp.local + (2 * access.lane * machine.local_bytes + offset)
        hole_distance = machine.local_bytes
    else:
        region = machine.regions[window]
        data = access.old = region.data + offset
        if access.writes and not region.writable:
            problem = Problem.READ_ONLY
        elif access.writes and (
            holes[0] & ones(8 * size) or (size > 8 and holes[1] & ones(8 * size - 64))
        ):
            problem = Problem.UNDEFINED_RESULT
        elif window >= VARIABLES_WINDOW:
            counters.global_written += size * access.writes
            counters.global_read += size * (not access.writes)
            if machine.checks and (access.writes or region.watched):
                if not region.watched:
                    region.watched = True
                chunk = region.chunks[offset // CHUNK]
                lock = as_i32(chunk) + 2
                while exchange(lock, 1):
                    pass
                touch(access, machine.global_pool, chunk, bytes)
                exchange(lock, 0)
    if problem != Problem.NONE:
        refuse(
            access,
            problem,
            address,
            access.undefined if problem == Problem.UNDEFINED_RESULT else size,
        )
        return False
    if access.writes:
        _copy(data, staged, size)
        if hole_distance:
            _copy(data + hole_distance, as_bytes(holes), size)
    else:
        _copy(staged, data, size)
        if hole_distance:
            _copy(as_bytes(holes), data + hole_distance, size)
            access.undefined |= holes[0] | holes[1]
    return True


@routine
def aligned(access: Access, addresses: Lanes, lanes: int, alignment: int) -> bool:
    wrong = (addresses & alignment - 1 != 0) & lanes
    if wrong:
        access.lane = first(wrong)
        refuse(access, Problem.MISALIGNED, addresses[access.lane], alignment)
    return not wrong


@inline
def _bank_conflicts(warp: Warp, lanes: int, size: int) -> int:
    """The extra passes that shared memory needs. It serves 128 bytes, or one warp, in a pass."""
    addresses = warp.machine.addresses
    unit = size if size > BANK_BYTES else BANK_BYTES
    shift, banks = first(unit), BANKS * BANK_BYTES // unit
    conflicts = 0
    for start in range(0, WARP, banks):
        served = lanes & ones(banks) << start
        used = repeated = 0
        for lane in each(served):
            bank = 1 << (addresses[lane] >> shift & banks - 1)
            repeated |= used & bank
            used |= bank
        if repeated:
            # Lanes that read the same word share a pass.
            depths, deepest = as_bytes(warp.machine.scratch), 0
            fill_bytes(depths, BANKS, 0)
            units = as_lanes(addresses)[0] >> shift
            while served:
                word = addresses[first(served)] >> shift
                served &= ~(units == word)
                depths[word & banks - 1] += 1
                deepest += depths[word & banks - 1] > deepest
            conflicts += deepest - 1
    return conflicts


@routine
def survey(access: Access, addresses: Lanes, lanes: int, size: int) -> bool:
    """Checks and counts a warp's request, and leaves its addresses in `machine.addresses`."""
    warp = access.warp
    as_lanes(warp.machine.addresses)[0] = addresses
    windows = addresses >> WINDOW_BITS
    shared = (windows == SHARED_WINDOW) & lanes
    if shared:
        access.counters.bank_conflicts += _bank_conflicts(warp, shared, size)
    left = (windows >= VARIABLES_WINDOW) & lanes
    sectors = addresses >> SECTOR_SHIFT
    while left:
        left &= ~(sectors == warp.machine.addresses[first(left)] >> SECTOR_SHIFT)
        access.counters.sectors += 1
    return aligned(access, addresses, lanes, size)
