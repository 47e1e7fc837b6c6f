"""Reading and writing .tflite files, and the graph in their operators."""
