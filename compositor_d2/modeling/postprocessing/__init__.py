"""Decode class scores into label maps, confidence maps and instances."""
