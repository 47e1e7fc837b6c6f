"""Any inputs and outputs, as a model's file has them."""
