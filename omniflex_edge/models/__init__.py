"""What a model is: its spec, its weights, its Keras layers, and the files it can come from."""
