"""The C library on a board: the runner that goes into its firmware, and the serial link to it."""
