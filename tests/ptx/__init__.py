"""Runs NVVM's real PTX on the CPU, by turning each instruction into a statement of C.

It knows only the instructions that fastopt's kernels use, and fails loudly on any other. As a GPU
would not, it reports a misaligned access, one outside shared or local memory, and a barrier that
some thread misses. Blocks and threads run in another order at each launch, which exposes races.
"""
