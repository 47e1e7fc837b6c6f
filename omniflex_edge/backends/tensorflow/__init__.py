"""The graph in TensorFlow, for training and the float formats, and in stock Keras layers."""
