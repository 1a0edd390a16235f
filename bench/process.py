"""Runs a program in a new interpreter."""

import os
import subprocess
import sys
import textwrap
import time


def python(program: str, *args: object, **environment: object) -> str:
    command = [sys.executable, "-c", textwrap.dedent(program), *map(str, args)]
    environment = {name: str(value) for name, value in environment.items()}
    return subprocess.check_output(command, text=True, env=os.environ | environment)


def seconds(program: str, *args: object, **environment: object) -> float:
    start = time.perf_counter()
    python(program, *args, **environment)
    return time.perf_counter() - start


def peak_megabytes(program: str, *args: object) -> float:
    """The most anonymous memory, sampled every 5 ms. Mapped files' pages are not counted."""
    command, peak = [sys.executable, "-c", textwrap.dedent(program), *map(str, args)], 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with open(f"/proc/{process.pid}/status") as status:
                peak = max([peak, *(int(x.split()[1]) for x in status if x.startswith("RssAnon"))])
            time.sleep(0.005)
    if process.returncode:
        raise RuntimeError(f"the program exited with {process.returncode}")
    return peak * 1024 / 1e6


CLI = "import sys; from fastopt.cli import main; sys.exit(main())"
