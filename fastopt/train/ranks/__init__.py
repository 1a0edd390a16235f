"""Training on several processes. Torch is imported only once there are several."""

import os
import sys

from fastopt.support.extras import needs_extra
from fastopt.support.team import ALONE, Team


def launched() -> tuple[int, int]:
    """(rank, world size) of the program's process group, or else of torchrun's environment."""
    dist = sys.modules.get("torch.distributed")
    if dist and dist.is_available() and dist.is_initialized():
        return dist.get_rank(), dist.get_world_size()
    if all(name in os.environ for name in ("RANK", "WORLD_SIZE", "MASTER_ADDR")):
        return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    return 0, 1


def join() -> Team:
    """All the ranks that were launched."""
    if launched()[1] == 1:
        return ALONE
    with needs_extra("torch", "several processes"):
        from fastopt.train.ranks.gloo import GlooTeam

    return GlooTeam.of_the_world()
