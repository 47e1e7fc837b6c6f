"""What turning the maps into objects adds to the estimate of a detector's network."""

from dataclasses import replace

from omniflex_edge.backends.c.cost import Estimate
from omniflex_edge.tasks.detect.task import CHECKED_OBJECTS

_FLASH_BYTES = 2560
_STACK_BYTES = 10 * CHECKED_OBJECTS + 96
_PER_CELL, _PER_VALUE, _CYCLES_EACH = 300, 20, 1.4
"""Instructions, with no threshold and the checksums that emulation adds."""


def with_decoding(network: Estimate, cells: int, classes: int) -> Estimate:
    values = cells * (classes + 4)
    instructions = _PER_CELL * cells + _PER_VALUE * values
    return replace(
        network,
        instructions=network.instructions + instructions,
        ram_bytes=network.ram_bytes + values + _STACK_BYTES,
        flash_bytes=network.flash_bytes + _FLASH_BYTES,
        cycles=network.cycles and network.cycles + round(_CYCLES_EACH * instructions),
    )
