"""The C library: quantization, the integer reference, and source generation."""
