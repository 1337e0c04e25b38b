"""Matching, and the losses built on it."""
