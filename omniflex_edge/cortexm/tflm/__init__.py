"""What a .tflite file costs on TFLite Micro with CMSIS-NN, worked out from the file alone."""
