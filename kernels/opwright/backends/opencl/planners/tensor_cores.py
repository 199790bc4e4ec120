"""Picks the tile and the pipeline of the FP16 product on NVIDIA's tensor cores, and writes Hopper's instruction."""

from typing import NamedTuple

from opwright.backends.opencl.plan import Defines, Traits, ceil_div

PANEL_WIDTH = 64
"""Values in a line of local memory, which is also the depth of one stage of the pipeline."""
# The smallest tile is for products that cannot fill the device, and so only wait for their loads.
_HOPPER_STAGES = {(128, 256): 4, (64, 64): 4, (64, 32): 8}


def warpgroup_product(name: str, columns: int, *, from_registers: bool = False, across: bool = False) -> Defines:
    """A macro for one wgmma statement: sums = a * b + (sums if adds else 0). Its text names each accumulator.

    `a` is a descriptor or a uint4 of fragments, and `b` a descriptor whose depth runs along or `across` its lines.
    """
    sums = [f'"+f"(sums[{index}])' for index in range(columns // 2)]
    left = [f'"r"((a).s{index})' for index in range(4)] if from_registers else ['"l"(a)']
    *registers, right, adds = (f"%{index}" for index in range(len(sums) + len(left) + 2))
    d, a = ",".join(registers[: len(sums)]), ",".join(registers[len(sums) :])
    operands = (
        f"{{{d}}}, {{{a}}}, {right}, {adds}, 1, 1" if from_registers else f"{{{d}}}, {a}, {right}, {adds}, 1, 1, 0"
    )
    text = f"//sm_90a wgmma.mma_async.sync.aligned.m64n{columns}k16.f32.f16.f16 {operands}, {across:d};"
    statement = f'asm volatile("{text}" : {", ".join(sums)} : {", ".join(left)}, "l"(b), "n"(adds) : "memory")'
    return {f"{name}(sums, a, b, adds)": statement}


class Tiling(NamedTuple):
    rows: int
    columns: int
    group: int = 256


def tensor_tiling(traits: Traits, rows: int, columns: int, depth: int, matrices: int) -> Tiling:
    """The largest tile that gives every compute unit some work."""
    # Other cards are sure of only 48 KB of local memory.
    tiles = [(128, 256)] * (depth > 15 * PANEL_WIDTH) + [(128, 128), (128, 64), (128, 32)] if traits.is_hopper else []
    tiles = [tile for tile in (*tiles, (64, 64)) if tile[1] < 2 * columns or tile[1] == 32]
    filling = (it for it in tiles if matrices * ceil_div(rows, it[0]) * ceil_div(columns, it[1]) >= traits.units)
    tile = next(filling, (64, 32))
    return Tiling(*tile, 2 * tile[0])


def pipeline_defines(traits: Traits, tile: Tiling, depth: int, depth_first: bool) -> Defines:
    stages = _HOPPER_STAGES.get(tile[:2], 3) if traits.is_hopper else 2
    defines: Defines = {"TILE_ROWS": tile.rows, "TILE_COLUMNS": tile.columns, "DEPTH_FIRST": int(depth_first)}
    defines |= {"STAGES": stages, "KEPT": min(stages, ceil_div(depth, PANEL_WIDTH))}
    defines |= {"CHUNKS": 4 if depth <= PANEL_WIDTH // 2 else 8, "IN_FLIGHT": int(tile.columns == 256)}
    return defines | (
        warpgroup_product("WARPGROUP_PRODUCT", tile.columns, across=depth_first) if traits.is_hopper else {}
    )
