import math

import pytest
import torch
from numpy.testing import assert_allclose

from fastopt import schedules


@pytest.mark.parametrize(
    ("schedule", "by_epoch"),
    [
        (schedules.inverse_time(0.2, decay_rate=1.0, every=5000), [0.2, 0.1, 0.2 / 3, 0.05]),
        (schedules.exponential(2, 0.5, every=5000), [2, 1, 0.5, 0.25]),
        (schedules.inverse_sqrt(1, every=5000), [1, 1 / math.sqrt(2), 1 / math.sqrt(3), 0.5]),
        (schedules.staircase(1, 0.1, epochs=2, every=5000), [1, 1, 0.1, 0.1, 0.01]),
        (schedules.cosine(3, epochs=2, final_lr=1, every=5000), [3, 2, 1, 1]),
    ],
)
def test_the_rate_holds_for_a_whole_epoch(schedule, by_epoch):
    for step in (0, 4999):
        assert_allclose([schedule(5000 * e + step) for e in range(len(by_epoch))], by_epoch)


def test_cosine_matches_torch():
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.3)
    peer = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 50, 0.01)
    for step in range(50):
        assert schedules.cosine(0.3, 50, 0.01)(step) == pytest.approx(peer.get_last_lr()[0])
        optimizer.step()
        peer.step()


def test_warmup_comes_before_another_schedule():
    schedule = schedules.warmup(schedules.inverse_time(1.0), steps=2)
    assert [schedule(step) for step in range(4)] == [0.5, 1, 1, 0.5]


def test_bad_arguments():
    with pytest.raises(ValueError, match="every must be at least 1, got 0"):
        schedules.inverse_time(0.1, every=0)
    with pytest.raises(ValueError, match=r"decay_rate must be in \[0, 1\], got 2"):
        schedules.exponential(0.1, 2)
