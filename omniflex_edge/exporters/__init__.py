"""One module for each format, imported only when it is used."""
