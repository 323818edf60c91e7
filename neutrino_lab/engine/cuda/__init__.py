"""The hook driver: catch launches on a GPU, and substitute probed kernels."""
