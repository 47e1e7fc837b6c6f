"""When a model should answer "don't know": calibration, its threshold, and empty frames."""
