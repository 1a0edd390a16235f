"""A kernel's PTX, from the disk cache or else from the compiler."""

from contextlib import suppress
from importlib.metadata import version

import numpy as np

from fastopt.rules.elementwise import LIMIT
from fastopt.runtime.compiler import cache_key, explaining
from fastopt.runtime.kernel_cache import cache_folder
from fastopt.support import storage
from fastopt.support.extras import needs_extra
from fastopt.support.locks import first_use

with needs_extra("cuda", "arrays on a GPU"):
    from fastopt.kernels.update.cuda.kernel import Kernel, compile_to_ptx


def ptx_of(kernel: Kernel, capability: tuple[int, int], driver_version: int) -> str:
    """The driver is part of the key, because an older one may not read a newer compiler's PTX."""
    with first_use:
        rule = kernel.rule
        source = cache_key([kernel.body, *(rule.functions if rule else ())])
        if rule and not source:
            with explaining(f"the rule {rule.name}", LIMIT):
                return compile_to_ptx(kernel, capability)
        key = kernel.name, source, version("numba-cuda"), *capability, driver_version
        folder, name = cache_folder(), "-".join(map(str, key)) + ".ptx.safetensors"
        with suppress(OSError, ValueError):  # absent or damaged
            if folder:
                return storage.read(folder / name, "kernel")["ptx"].tobytes().decode()
        ptx = compile_to_ptx(kernel, capability)
        with suppress(OSError):
            if folder:
                storage.write(
                    folder / name, {"ptx": np.frombuffer(ptx.encode(), np.uint8)}, "kernel"
                )
        return ptx
