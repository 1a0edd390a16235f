"""One step of any rule, on the CPU and on CUDA, in every storage format."""
