"""What a graph is lowered to. Each back end refuses by name an operator that it lacks."""
