"""What a model costs on Cortex-M parts, found without a board."""
