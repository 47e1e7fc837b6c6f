"""How often the library reads its constants again, for parts that read them through a cache."""

from collections import Counter
from typing import NamedTuple

from omniflex_edge.backends.c.constants import Constants


class Reread(NamedTuple):
    """Bytes of flash that one inference reads when it has read them before."""

    size: int
    distance: int
    """The different bytes read since, their own included. A smaller cache has lost them."""


def rereads(constants: Constants) -> tuple[Reread, ...]:
    """Steps take turns, so a row of one layer can push another's weights out of the cache."""
    layout, found = constants.layout, Counter[int]()
    recent: list[int] = []  # steps, with the newest last
    sizes = constants.swept_bytes
    for index in layout.schedule.turns:
        if index in recent:
            found[sum(sizes[each] for each in recent[recent.index(index) :])] += sizes[index]
            recent.remove(index)
        recent.append(index)
        found[sizes[index]] += round(sizes[index] * (layout.steps[index].sweeps - 1))
    return tuple(Reread(size, distance) for distance, size in sorted(found.items()) if size > 0)
