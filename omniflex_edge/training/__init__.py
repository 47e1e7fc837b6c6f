"""Training through the folded forward pass, on the paper's own weights."""
