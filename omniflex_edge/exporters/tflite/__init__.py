"""The int8 TFLite export: calibrate, plan, write the graph, and wrap it for firmware."""
