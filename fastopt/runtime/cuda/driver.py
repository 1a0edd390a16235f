"""The CUDA driver calls that fastopt makes, with errors as exceptions."""

import weakref
from functools import cache
from typing import Any

from fastopt.support.extras import needs_extra

with needs_extra("cuda", "arrays on a GPU"):
    from cuda.bindings import driver as cu

OLDEST_CAPABILITY = 7, 5  # CUDA 13 compiles for nothing older


def call(function: Any, *args: Any) -> Any:
    status, *results = function(*args)
    if status == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise MemoryError(f"{function.__name__}: the GPU is out of memory")
    if status != cu.CUresult.CUDA_SUCCESS:
        raise RuntimeError(f"{function.__name__} failed with {status.name}")
    return results[0] if results else None


@cache
def initialise() -> None:
    try:
        call(cu.cuInit, 0)
    except (RuntimeError, OSError) as error:
        raise RuntimeError(
            "no usable CUDA driver was found: install NVIDIA's driver, version 580 or later, and "
            f"check that nvidia-smi lists a GPU, or keep the arrays on the CPU ({error})"
        ) from None


def device_of_address(address: int) -> int:
    initialise()
    if not address:  # an empty array has no memory, so take the current device
        status, device = cu.cuCtxGetDevice()
        return int(device) if status == cu.CUresult.CUDA_SUCCESS else 0
    attribute = cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    return int(call(cu.cuPointerGetAttribute, attribute, address))


class Context:
    """A device's primary context, which torch, CuPy and Numba share. Enter it to make calls."""

    def __init__(self, number: int) -> None:
        initialise()
        count = call(cu.cuDeviceGetCount)
        if not 0 <= number < count:
            raise ValueError(f"there is no device cuda:{number}; this machine has {count}")
        device, attribute = call(cu.cuDeviceGet, number), cu.CUdevice_attribute
        major, minor = (
            call(cu.cuDeviceGetAttribute, part, device)
            for part in (
                attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
            )
        )
        self.capability = major, minor
        self._handle = call(cu.cuDevicePrimaryCtxRetain, device)

    def __enter__(self) -> None:
        call(cu.cuCtxPushCurrent, self._handle)

    def __exit__(self, *_: object) -> None:
        call(cu.cuCtxPopCurrent)


class Allocation:
    """Device memory, or pinned host memory, which is freed with this object."""

    def __init__(self, context: Context, nbytes: int, pinned: bool = False) -> None:
        self.nbytes = nbytes = max(nbytes, 1)
        with context:
            memory = call(cu.cuMemHostAlloc, nbytes, 0) if pinned else call(cu.cuMemAlloc, nbytes)
        self.address = int(memory)
        release = cu.cuMemFreeHost if pinned else cu.cuMemFree
        weakref.finalize(self, _free, context, release, self.address).atexit = False

    @property
    def __array_interface__(self) -> dict[str, Any]:
        """For pinned memory only."""
        return {
            "version": 3,
            "shape": (self.nbytes,),
            "typestr": "|u1",
            "data": (self.address, False),
        }


def _free(context: Context, release: Any, address: int) -> None:
    with context:
        cu.cuCtxSynchronize()  # queued work may still use it
        release(address)


class Event:
    """Make and use one inside its context."""

    def __init__(self) -> None:
        self._handle = call(cu.cuEventCreate, cu.CUevent_flags.CU_EVENT_DISABLE_TIMING.value)
        weakref.finalize(self, cu.cuEventDestroy, self._handle).atexit = False

    def record(self, stream: int) -> None:
        call(cu.cuEventRecord, self._handle, stream)

    def hold(self, stream: int) -> None:
        """Make later work on `stream` wait for the last `record`. The host does not wait."""
        call(cu.cuStreamWaitEvent, stream, self._handle, 0)

    def done(self) -> bool:
        return cu.cuEventQuery(self._handle)[0] != cu.CUresult.CUDA_ERROR_NOT_READY

    def wait(self) -> None:
        call(cu.cuEventSynchronize, self._handle)


def is_capturing(stream: int) -> bool:
    status, capture = cu.cuStreamIsCapturing(stream)
    if status == cu.CUresult.CUDA_ERROR_STREAM_CAPTURE_IMPLICIT:
        return True
    return (
        status == cu.CUresult.CUDA_SUCCESS
        and capture != cu.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_NONE
    )
