"""Other people's model files as networks, each proved against the file's own runtime."""
