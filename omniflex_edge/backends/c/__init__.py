"""The graph as integer C. docs/c-kernels.md explains the arithmetic."""
