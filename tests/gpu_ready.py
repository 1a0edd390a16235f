"""Says at once what `make gpu` lacks on this machine. It needs no build and no fastopt."""

import shutil
import sys
from importlib import import_module
from importlib.util import find_spec

PACKAGES = {
    **{name: name for name in ("numpy", "numba", "safetensors", "tqdm", "xxhash", "torch")},
    **{name: name for name in ("setuptools", "pytest", "hypothesis", "threadpoolctl", "ml_dtypes")},
    "Cython": "Cython",
    "pytest_benchmark": "pytest-benchmark",
    "numba_cuda": "numba-cuda",
    "cuda": "cuda-bindings",
}
LIBRARIES = {
    "nvvm": "nvidia-nvvm 13.0",
    "nvrtc": "nvidia-cuda-nvrtc",
    "cudart": "nvidia-cuda-runtime",
    "nvJitLink": "nvidia-nvjitlink",
}


def toolkit():
    for library, package in LIBRARIES.items():
        try:
            import_module("cuda.pathfinder").load_nvidia_dynamic_lib(library)
        except Exception:
            yield f"lib{library}.so: install {package}, or put the file on LD_LIBRARY_PATH"
    if not import_module("numba.cuda.cuda_paths").get_cuda_paths()["libdevice"].info:
        yield "libdevice.10.bc: install nvidia-nvvm 13.0, or set CUDA_HOME to a CUDA toolkit"


def gpu():
    torch = import_module("torch")
    if not torch.version.cuda:
        yield f"a CUDA build of torch (this is {torch.__version__})"
    elif not torch.cuda.is_available():
        yield "a GPU with NVIDIA's driver 580 or later; see what nvidia-smi says"
    elif torch.cuda.get_device_capability() < (7, 5):
        yield f"a GPU of compute capability 7.5 or later, not {torch.cuda.get_device_name()}"


def missing():
    absent = [package for module, package in PACKAGES.items() if not find_spec(module)]
    yield from (f"the package {package}" for package in absent)
    if not shutil.which("cc"):
        yield "a C compiler"
    if not {"numba", "numba-cuda", "cuda-bindings"} & set(absent):
        yield from toolkit()
    if "torch" not in absent:
        yield from gpu()


if __name__ == "__main__":
    if lacking := list(missing()):
        sys.exit("\n  ".join([f"make gpu, with {sys.executable}, lacks:", *lacking]))
