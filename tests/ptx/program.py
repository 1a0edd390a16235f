"""A PTX module, compiled for the CPU and ready to launch."""

import ctypes
import hashlib
import subprocess
from pathlib import Path

from fastopt.support.atomic import scratch_folder
from tests.ptx import syntax
from tests.ptx.instructions import Translation

_MACHINE = Path(__file__).with_name("machine.h")
_BUILT = Path(__file__).parents[2] / "build" / "ptx"
_COMPILE = [
    "cc",
    "-w",
    "-O0",
    "-fwrapv",
    "-ffp-contract=off",
    "-shared",
    "-fPIC",
    "-xc",
    "-",
    "-lm",
]
_FAULTS = (
    None,
    "a misaligned or null access to global memory",
    "a misaligned or out-of-bounds access to shared or local memory",
    "a barrier that not all threads reach",
    "a division by zero",
)


def _as_c(function, translation):
    if not function.is_entry:
        registers, local = len(translation.registers), function.local_bytes + 16
        memory = f"Word r[{registers}]; char local[{local}] ALIGNED;"
        return f"static Word {function.name}(Word* arguments) {{ {memory}\n{translation.code}\n}}"
    barriers = range(1, translation.barriers + 1)
    resume = " ".join(f"if (thread->barrier == {n}) goto after_barrier_{n};" for n in barriers)
    memory = "register Word* r = thread->registers; char* local = thread->local;"
    heading = "static int entry(Thread* thread, Word* arguments)"
    return f"{heading} {{ {memory} {resume}\n{translation.code}\n}}"


def _library(source):
    path = _BUILT / f"{hashlib.sha1(source.encode()).hexdigest()[:16]}.so"
    if not path.exists():
        _BUILT.mkdir(parents=True, exist_ok=True)
        with scratch_folder(_BUILT) as scratch:
            subprocess.run([*_COMPILE, "-o", scratch / "so"], input=source, text=True, check=True)
            (scratch / "so").replace(path)
    return ctypes.CDLL(str(path))


class Program:
    def __init__(self, ptx):
        ptx = syntax.without_comments(ptx)
        shared, shared_bytes = syntax.variables(ptx, "shared")
        parts = [(function, Translation(function, shared)) for function in syntax.functions(ptx)]
        ((entry, translation),) = [part for part in parts if part[0].is_entry]
        self.name, self.parameters = entry.name, len(entry.parameters)
        source = [
            f"#define REGISTERS {len(translation.registers)}",
            f"#define LOCAL_BYTES {entry.local_bytes}",
            f"#define SHARED_BYTES {shared_bytes}",
            _MACHINE.read_text(),
            *(f"static Word {each.name}(Word*);" for each, _ in parts if not each.is_entry),
            *(_as_c(*part) for part in parts),
        ]
        self._launch = _library("\n".join(source)).launch

    def run(self, blocks, threads, words):
        arguments = (ctypes.c_int64 * len(words))(*words)
        fault = _FAULTS[self._launch(ctypes.c_uint64(blocks), ctypes.c_uint64(threads), arguments)]
        assert fault is None, fault
