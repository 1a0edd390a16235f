"""The CUDA driver. Nothing here is imported until a GPU is asked for."""
