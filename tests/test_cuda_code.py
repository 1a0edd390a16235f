"""The compiled CUDA kernels, checked without a GPU."""

import itertools
import re
import shutil
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
from ml_dtypes import bfloat16

import fastopt as fo
from fastopt.kernels.update.formats import FORMATS
from fastopt.optim.functional import configure
from fastopt.runtime._views import layout_of
from tests.reference import ELEMENTWISE, WHOLE_TENSOR

pytestmark = pytest.mark.ptx
kernels = pytest.importorskip("fastopt.kernels.update.cuda.kernel", exc_type=ImportError)

FEATURES = {
    "rule": [
        *((name, ()) for name in ELEMENTWISE[:7]),
        ("SGD", (("momentum", 0.9),)),
        ("RMSprop", (("momentum", 0.9), ("centered", True))),
        ("Adam", (("amsgrad", True),)),
    ],
    "dtype": [np.float32, np.float64, bfloat16, np.float16],
    "state_dtype": [None, "bfloat16", "int8"],
    "ema": [None, 0.9],
    "capability": [(8, 0), (9, 0)],
}


def pairwise_cover():
    """Greedily, cases among which every two features' values meet."""
    cases = list(itertools.product(*FEATURES.values()))
    pairs = {case: set(itertools.combinations(enumerate(case), 2)) for case in cases}
    missing, chosen = set().union(*pairs.values()), []
    while missing:
        chosen.append(max(cases, key=lambda case: len(pairs[case] & missing)))
        missing -= pairs[chosen[-1]]
    return chosen


# The further rules share all but their mathematics with those, so each is compiled once.
COVER = pairwise_cover() + [
    ((name, ()), *(values[at % len(values)] for values in list(FEATURES.values())[1:]))
    for at, name in enumerate(ELEMENTWISE[7:])
]


def name_of(case):
    (rule, options), dtype, state_dtype, ema, (major, _) = case
    return "-".join(
        map(str, (rule, *dict(options), dtype.__name__, state_dtype, ema, f"sm{major}0"))
    )


def optimizer_for(case, param):
    (name, options), _, state_dtype, ema, _ = case
    return getattr(fo, name)(param, 0.1, state_dtype=state_dtype, ema=ema, **dict(options))


def spec_of(optimizer):
    settings = optimizer.rule.resolve(optimizer.groups[0].settings)
    return configure(optimizer.rule, settings)[0].specs[layout_of(optimizer.params[0])[1]]


@pytest.fixture
def compile_and_assemble(monkeypatch, tmp_path):
    def run(kernel, capability):
        device = SimpleNamespace(compute_capability=capability)
        monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: device)
        ptx = kernels.compile_to_ptx(kernel, capability)
        assert f".target sm_{capability[0]}0" in ptx
        assert len(re.findall(r"\.entry\s+[\w$]+", ptx)) == 1
        if shutil.which("ptxas"):
            (tmp_path / "k.ptx").write_text(ptx)
            command = ["ptxas", "-v", f"-arch=sm_{capability[0]}0", "k.ptx"]
            done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
            assert set(re.findall(r"(\d+) bytes spill", done.stderr)) == {"0"}
            registers = int(re.search(r"Used (\d+) registers", done.stderr)[1])
            assert registers * kernels.THREADS <= 65536
        return ptx

    return run


def after_barrier(ptx):
    """The instructions that can run once the coefficients are ready: the per-element work."""
    lines = [line.strip() for line in ptx[ptx.index(".entry") :].splitlines()]
    labels = {line[:-1]: at for at, line in enumerate(lines) if line.endswith(":")}
    pending = [at for at, line in enumerate(lines) if line.startswith(("bar.sync", "barrier.sync"))]
    seen = set()
    while pending:
        if (at := pending.pop()) not in seen:
            seen.add(at)
            if jump := re.search(r"\bbra(?:\.uni)?\s+(\S+);", lines[at]):
                pending.append(labels[jump[1]])
            if not lines[at].startswith(("bra", "ret")):
                pending.append(at + 1)
    return "\n".join(lines[at] for at in sorted(seen))


def test_the_cover_is_small():
    assert len(COVER) + 2 * len(FORMATS) <= 66


@pytest.mark.parametrize("case", COVER, ids=name_of)
def test_update_kernels(compile_and_assemble, case):
    spec = spec_of(optimizer_for(case, np.zeros(1, case[1])))
    work = after_barrier(compile_and_assemble(kernels.update_kernel(spec), case[-1]))
    wide = r"\.global(?:\.nc)?\.(?:v4\.[buf]32|v2\.[buf]64)"
    assert len(re.findall("ld" + wide, work)) >= len(spec.formats)
    assert len(re.findall("st" + wide, work)) >= len(spec.formats) - 1
    assert "approx" not in work
    assert "call" not in work
    if case[1] is not np.float64:
        assert ".f64" not in work


@pytest.mark.parametrize("capability", FEATURES["capability"])
def test_norm_kernels(compile_and_assemble, capability):
    for format_ in FORMATS[1:5]:
        assert "ld.global.v" in compile_and_assemble(kernels.norm_kernel(format_), capability)
    assert "add.f64" in compile_and_assemble(kernels.TOTAL_KERNEL, capability)


@pytest.mark.parametrize("case", COVER[::8], ids=name_of)
def test_row_kernels(compile_and_assemble, case):
    from fastopt.kernels.update.cuda import row_kernels

    spec = spec_of(optimizer_for(case, np.zeros(1, case[1]))).for_rows
    for kernel in (
        row_kernels.update_kernel(spec),
        row_kernels.norm_kernel(spec.formats[0]),
        row_kernels.NOTE_KERNEL,
    ):
        assert "st." in compile_and_assemble(kernel, case[-1])


@pytest.mark.parametrize("name", WHOLE_TENSOR)
def test_phase_kernels(compile_and_assemble, name):
    from fastopt.kernels.update.cuda import phase_kernels

    spec = getattr(fo, name)(np.zeros(1)).groups[0].variant.form(2).specs[1]
    phases = map(phase_kernels.phase_kernel, spec.phases)
    for kernel in (*phases, kernels.update_kernel(spec), phase_kernels.MEANS_KERNEL):
        assert "st." in compile_and_assemble(kernel, (9, 0))
