"""The CUDA backend. Nothing here is imported until an array on a GPU is seen."""
