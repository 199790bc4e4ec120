"""Plans recurrent layers. One step is a sequence of length 1."""

from opwright.backends.cpu.planners.recurrent import float_cells, quantized_cell

KERNELS = [*float_cells.KERNELS, *quantized_cell.KERNELS]
