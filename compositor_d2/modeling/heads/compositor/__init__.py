"""Compositor (He et al., CVPR 2023): pixels cluster into parts, and parts compose into objects."""
