"""Reading other people's Keras files as data, and turning their layers into a graph."""
