"""File and image I/O, parallelism and CUDA graphs."""
