"""Named rewrites of a network that leave its outputs as they are."""

from omniflex_edge.graph.passes.fold import fold, folded_graph, hoist_means
from omniflex_edge.graph.passes.patterns import simplify

__all__ = ["fold", "folded_graph", "hoist_means", "simplify"]
