"""Makes the default process group from torchrun's environment."""

import atexit
import secrets
import time
from typing import Any

import torch.distributed as dist


def _fresh_name(store: Any, rank: int, size: int) -> str:
    """A name that all ranks agree on, and that no earlier attempt has used.

    After a restart, torchrun's store still holds the addresses of the processes that died, and gloo
    would connect to those. Agents count restarts each for itself, so that count will not do.
    """
    own = secrets.token_hex(8)
    if rank:
        store.set(f"asks/{rank}", own)
        name = store.get(f"answer/{own}").decode()
        store.set(f"{name}/{rank}", "")
        return name
    deadline = time.monotonic() + store.timeout.total_seconds()
    for other in range(1, size):
        while not store.check([f"{own}/{other}"]):
            store.set(f"answer/{store.get(f'asks/{other}').decode()}", own)
            time.sleep(0.005)
            if time.monotonic() > deadline:
                raise TimeoutError(f"rank {other} has not started")
    return own


def _close() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()


def start_world() -> None:
    shared, rank, size = next(dist.rendezvous("env://"))
    store = dist.PrefixStore("fastopt", shared)
    store = dist.PrefixStore(_fresh_name(store, rank, size), store)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=size)
    atexit.register(_close)
