"""Dataset readers, validation, and the training data loader."""
