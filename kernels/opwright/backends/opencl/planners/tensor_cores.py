"""Picks the tile and the pipeline of the FP16 product on NVIDIA's tensor cores."""

from opwright.backends.opencl.plan import Defines, Traits, ceil_div

_HOPPER = 9
_STEP = 64
"""Values of the depth in one stage of the pipeline."""


def _warpgroup_product(columns: int) -> str:
    """One wgmma statement. It names each accumulator, so its text depends on the tile."""
    count = columns // 2
    registers = ",".join(f"%{index}" for index in range(count))
    text = f"wgmma.mma_async.sync.aligned.m64n{columns}k16.f32.f16.f16 {{{registers}}}, %{count}, %{count + 1}"
    sums = ", ".join(f'"+f"(sums[{index}])' for index in range(count))
    return f'asm volatile("//sm_90a {text}, 1, 1, 1, 0, 0;" : {sums} : "l"(a), "l"(b) : "memory")'


def tensor_tiling(
    traits: Traits, rows: int, columns: int, depth: int, matrices: int
) -> tuple[tuple[int, int], int, Defines]:
    """The tile, the work items of a group, and the defines."""
    steps, hopper = ceil_div(depth, _STEP), traits.capability == _HOPPER
    # Other cards are sure of only 48 KB of local memory.
    tiles = [(128, 256)] * (steps >= 16) + [(128, 128), (128, 64), (128, 32)] if hopper else []
    tiles = [tile for tile in (*tiles, (64, 64)) if tile[1] < 2 * columns or tile[1] == 32]
    filling = (it for it in tiles if matrices * ceil_div(rows, it[0]) * ceil_div(columns, it[1]) >= traits.units)
    tile = next(filling, (64, 32))
    stages = 2 if not hopper else 3 if tile[0] == 128 and tile[1] < 256 else 4
    defines: Defines = {"TILE_ROWS": tile[0], "TILE_COLUMNS": tile[1], "STAGES": stages, "KEPT": min(stages, steps)}
    defines |= {"CHUNKS": 4 if depth <= _STEP // 2 else 8, "IN_FLIGHT": int(tile[1] == 256)}
    if hopper:
        defines["WARPGROUP_PRODUCT(a, b)"] = _warpgroup_product(tile[1])
    return tile, 2 * tile[0], defines
