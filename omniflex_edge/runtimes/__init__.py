"""One module for each way to run an artifact. Each is imported only when it is used."""
