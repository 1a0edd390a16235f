"""The sdist builds a wheel, and the wheel works away from the checkout."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path


def test_a_wheel_built_from_the_sdist_runs_the_demo(tmp_path):
    root = Path(__file__).parents[1]
    command = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, root]
    subprocess.run(command, check=True, capture_output=True, cwd=tmp_path)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    program = (
        "import sys, fastopt.cli; fastopt.cli.main(['demo', '--rows', '2000']);"
        "print({sys.argv[1] in m.__file__ for n, m in sys.modules.items() if 'fastopt.' in n})"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", program, tmp_path],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path / "site")},
        text=True,
    )
    assert "Held-out loss" in output
    assert output.endswith("{True}\n")
