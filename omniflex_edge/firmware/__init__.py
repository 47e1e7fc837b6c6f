"""A bundle's `c/` folder: the C back end's source, with its task's header and a self-test."""
