"""Real processes on loopback, which run functions by name as the ranks of one group."""

import json
import os
import select
import socket
import subprocess
import sys
import traceback
from importlib import import_module
from pathlib import Path


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def torchrun(count, *arguments, restarts=0):
    where = "--master-addr=127.0.0.1", f"--master-port={free_port()}"
    launch = (
        "-m",
        "torch.distributed.run",
        f"--nproc-per-node={count}",
        f"--max-restarts={restarts}",
    )
    return [sys.executable, *launch, *where, *map(str, arguments)]


class Ranks:
    """They have torchrun's environment, and one thread each."""

    def __init__(self, count, **environment):
        shared = {"WORLD_SIZE": count, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
        shared |= {"OMP_NUM_THREADS": 1, "GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
        self.processes = [
            subprocess.Popen(
                [sys.executable, "-m", "tests.ranks"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                cwd=Path(__file__).parents[1],
                env=os.environ
                | {k: str(v) for k, v in (shared | environment | {"RANK": rank}).items()},
            )
            for rank in range(count)
        ]

    def start(self, function, *arguments, ranks=slice(None)):
        call = json.dumps([function.__module__, function.__name__, arguments], default=str)
        for process in self.processes[ranks]:
            print(call, file=process.stdin, flush=True)

    def result(self, rank, seconds=300):
        pipe = self.processes[rank].stdout
        assert select.select([pipe], [], [], seconds)[0], f"rank {rank} hangs"
        failure, value = json.loads(pipe.readline() or '["it has exited", null]')
        return RuntimeError(f"rank {rank}: {failure}") if failure else value

    def run(self, function, *arguments, ranks=slice(None)):
        """What `function(rank, world_size, *arguments)` returns on each rank."""
        self.start(function, *arguments, ranks=ranks)
        results = list(map(self.result, range(len(self.processes))[ranks]))
        if failures := [str(each) for each in results if isinstance(each, RuntimeError)]:
            raise RuntimeError("\n".join(failures))
        return results

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            with process:
                process.kill()


if __name__ == "__main__":
    answers, sys.stdout = sys.stdout, sys.stderr
    for line in sys.stdin:
        module, name, given = json.loads(line)
        place = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        try:
            answer = None, getattr(import_module(module), name)(*place, *given)
        except BaseException:
            answer = traceback.format_exc(), None
        print(json.dumps(answer), file=answers, flush=True)
