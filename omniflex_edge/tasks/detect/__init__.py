"""Finding objects: a box, a class and a confidence for each."""
