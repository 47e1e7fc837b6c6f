"""The graph in TFLite's builtin integer operators."""
