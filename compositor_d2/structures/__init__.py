"""The label space, predictions and instances."""
