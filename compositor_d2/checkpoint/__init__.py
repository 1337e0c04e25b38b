"""Checkpoint metadata, serialization and the checkpointer."""
