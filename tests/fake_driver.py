"""A stand-in for libcuda: host memory, queued streams, and real PTX run on the CPU.

The real cuda-bindings load it, so the package's driver calls are marshalled as on a GPU. Work is
queued and runs only when something waits for it, and then only what that wait depends on: a
missing dependency, or a table reused too early, gives wrong numbers here as it could there.
"""

import ctypes
import subprocess
import tempfile
from collections import Counter, defaultdict
from ctypes import c_char_p, c_int, c_size_t, c_uint, c_void_p
from pathlib import Path

import numpy as np

from tests.ptx.program import Program

SHIM = """
void* (*resolve)(const char*);
int cuGetProcAddress_v2(const char* name, void** out, int version, long flags, int* status) {
    *out = resolve(name);
    return 0;
}
"""
NOT_READY, INVALID_CONTEXT, NOT_SUPPORTED = 600, 201, 801
CAPABILITIES = (9, 0), (8, 0), (7, 0)  # of the devices
WORD = c_size_t


def put(address, value, kind=WORD):
    kind.from_address(address).value = value


def takes(*types, context=True):
    def declare(method):
        method.types, method.needs_context = types, context
        return method

    return declare


class FakeDriver:
    def __init__(self):
        self.memory, self.programs, self.events, self.errors = {}, [], [None], []
        self.queues, self.finished = defaultdict(list), Counter()
        self.calls, self.contexts, self.capturing = Counter(), [], set()
        self.launch_streams, self._callbacks = [], {}
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "libcuda.so.1")
            command = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-xc", "-", "-o", path]
            subprocess.run(command, input=SHIM, text=True, check=True)
            self._library = ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)
        self._resolver = ctypes.CFUNCTYPE(c_void_p, c_char_p)(self._resolve)
        c_void_p.in_dll(self._library, "resolve").value = ctypes.cast(
            self._resolver, c_void_p
        ).value

    def _resolve(self, name):
        method = getattr(self, name.decode(), None)
        if method is None:  # the bindings look up every function, and Numba probes a few
            method = takes(context=False)(lambda: NOT_SUPPORTED)

        def entry(*args):
            self.calls[name.decode()] += 1
            if method.needs_context and not self.contexts:
                return INVALID_CONTEXT
            try:
                return method(*args) or 0
            except BaseException as error:
                self.errors.append(error)
                return 999

        callback = self._callbacks.setdefault(name, ctypes.CFUNCTYPE(c_int, *method.types)(entry))
        return ctypes.cast(callback, c_void_p).value

    def allocate(self, nbytes):
        block = np.full(nbytes + 256, 0xA5, np.uint8)
        address = block.ctypes.data + -block.ctypes.data % 256
        self.memory[address] = block
        return address

    def drain(self, stream, until=None):
        queue = self.queues[stream]
        while self.finished[stream] < (len(queue) if until is None else until):
            work, queue[self.finished[stream]] = queue[self.finished[stream]], None
            self.finished[stream] += 1
            work()

    def synchronize(self):
        for stream in reversed(list(self.queues)):
            self.drain(stream)

    @takes(c_uint, context=False)
    def cuInit(self, flags):
        pass

    @takes(WORD, context=False)
    def cuDeviceGetCount(self, out):
        put(out, len(CAPABILITIES), c_int)

    @takes(WORD, c_int, context=False)
    def cuDeviceGet(self, out, number):
        put(out, number, c_int)

    @takes(WORD, c_int, c_int, context=False)
    def cuDeviceGetAttribute(self, out, attribute, device):
        put(out, CAPABILITIES[device][(75, 76).index(attribute)], c_int)

    @takes(WORD, c_int, context=False)
    def cuDevicePrimaryCtxRetain(self, out, device):
        put(out, device + 1)

    @takes(c_int, context=False)
    def cuDevicePrimaryCtxRelease(self, device):
        pass

    @takes(WORD, context=False)
    def cuDriverGetVersion(self, out):
        put(out, 13000, c_int)

    @takes(WORD, c_int, c_int, context=False)
    def cuDeviceGetName(self, out, size, device):
        ctypes.memmove(out, b"Emulator\0", 9)

    @takes(WORD, c_int, context=False)
    def cuDeviceGetUuid(self, out, device):
        ctypes.memset(out, device + 1, 16)

    @takes(WORD, WORD)
    def cuMemGetInfo(self, free, total):
        put(free, 2**33)
        put(total, 2**33)

    @takes(WORD, context=False)
    def cuCtxGetCurrent(self, out):
        put(out, self.contexts[-1] if self.contexts else 0)

    @takes(WORD, context=False)
    def cuCtxSetCurrent(self, context):
        self.contexts[-1:] = [context]

    @takes(WORD, context=False)
    def cuCtxPushCurrent(self, context):
        self.contexts.append(context)

    @takes(WORD)
    def cuCtxPopCurrent(self, out):
        put(out, self.contexts.pop())

    @takes(WORD)
    def cuCtxGetDevice(self, out):
        put(out, self.contexts[-1] - 1, c_int)

    @takes()
    def cuCtxSynchronize(self):
        self.synchronize()

    @takes(WORD, c_int, WORD, context=False)
    def cuPointerGetAttribute(self, out, attribute, address):
        assert attribute == 9
        put(out, 0, c_int)

    @takes(WORD, WORD)
    def cuMemAlloc(self, out, nbytes):
        put(out, self.allocate(nbytes))

    @takes(WORD, WORD, c_uint)
    def cuMemHostAlloc(self, out, nbytes, flags):
        put(out, self.allocate(nbytes))

    @takes(WORD)
    def cuMemFree(self, address):
        del self.memory[address]

    cuMemFreeHost = cuMemFree

    @takes(WORD, ctypes.c_ubyte, WORD)
    def cuMemsetD8(self, address, value, nbytes):
        self.queues[0].append(lambda: ctypes.memset(address, value, nbytes))

    @takes(WORD, WORD, WORD)
    def cuMemcpyHtoD(self, target, source, nbytes):
        ctypes.memmove(target, source, nbytes)

    cuMemcpyDtoH = cuMemcpyHtoD

    @takes(WORD, WORD, WORD, WORD)
    def cuMemcpyHtoDAsync(self, target, source, nbytes, stream):
        self.queues[stream].append(lambda: ctypes.memmove(target, source, nbytes))

    @takes(WORD, c_uint)
    def cuStreamCreate(self, out, flags):
        put(out, 1000 + self.calls["cuStreamCreate"])

    @takes(WORD, WORD)
    def cuStreamIsCapturing(self, stream, out):
        put(out, stream in self.capturing, c_int)

    @takes(WORD, c_uint)
    def cuEventCreate(self, out, flags):
        put(out, len(self.events))
        self.events.append((0, 0))

    @takes(WORD, context=False)
    def cuEventDestroy(self, event):
        pass

    @takes(WORD, WORD)
    def cuEventRecord(self, event, stream):
        self.events[event] = stream, len(self.queues[stream])

    @takes(WORD)
    def cuEventQuery(self, event):
        stream, place = self.events[event]
        return NOT_READY * (self.finished[stream] < place)

    @takes(WORD)
    def cuEventSynchronize(self, event):
        self.drain(*self.events[event])

    @takes(WORD, WORD, c_uint)
    def cuStreamWaitEvent(self, stream, event, flags):
        mark = self.events[event]
        self.queues[stream].append(lambda: self.drain(*mark))

    @takes(WORD, c_char_p)
    def cuModuleLoadData(self, out, text):
        self.programs.append(Program(text.decode()))
        put(out, len(self.programs))

    @takes(WORD, WORD, c_char_p)
    def cuModuleGetFunction(self, out, module, name):
        assert self.programs[module - 1].name == name.decode()
        put(out, module)

    @takes(WORD, *[c_uint] * 7, WORD, ctypes.POINTER(ctypes.POINTER(ctypes.c_int64)), WORD)
    def cuLaunchKernel(self, function, blocks, *rest):
        *shape, stream, arguments, _ = rest
        assert blocks > 0
        assert shape == [1, 1, 256, 1, 1, 0]
        program = self.programs[function - 1]
        words = [arguments[at][0] for at in range(program.parameters)]
        self.launch_streams.append(stream)
        self.queues[stream].append(lambda: program.run(blocks, shape[2], words))
