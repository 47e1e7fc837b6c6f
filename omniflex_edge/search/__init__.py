"""The search for the most accurate model that a part can run. docs/fit.md describes it."""
