"""`Segmenter`, its results, and the inputs and outputs of `predict` and `export`."""
