# cython: boundscheck=False, wraparound=False
"""The loop over batches: gradient, update, next batch, with no Python in between."""

from libc.math cimport isfinite
from libc.stdint cimport int64_t, uint8_t

import numpy as np

from fastopt.runtime._pool cimport seconds_now
from fastopt.kernels.update._picks cimport Picks
from fastopt.kernels.update._worklist cimport Worklist, deal_picks
from fastopt.kernels.update._update cimport run_norm, run_update
from fastopt.models._engine cimport Engine

cdef double SECONDS_PER_CALL = 0.04
cdef double SHORT_STEP = 4e-5  # seconds

cdef enum:
    TRIAL_STEPS = 8
    TRIAL_EVERY = 1024


cdef class Stepper:
    """One epoch. `worklist` must update from the gradient in the engine's workspace.

    A batch is cut into `parts`, each with an update of its own at the batch's rate. If `touches`
    has an array of bytes for each gradient of rows, they count each row's gradients, up to 255.
    """

    cdef Engine engine
    cdef Worklist worklist
    cdef int64_t rows, batch_size, part_rows, rows_in, step
    cdef list touches
    cdef size_t[::1] touch_addresses
    cdef double unit_weight, batch_sum, part_sum, trial_began, usual_seconds
    cdef readonly int64_t batch
    cdef readonly double refused_loss
    cdef readonly bint refused
    cdef bint on_trial
    cdef public double loss_sum, ceiling

    def __cinit__(self, Engine engine not None, Worklist worklist not None, int64_t rows,
                  int64_t batch_size, int64_t batch, int64_t step, double unit_weight, int64_t parts, list touches):
        """A batch's mean loss is its summed loss / (rows × unit_weight)."""
        worklist.check()
        self.engine, self.worklist, self.unit_weight = engine, worklist, unit_weight
        self.rows, self.batch_size, self.batch = rows, min(batch_size, rows), batch
        self.step, self.part_rows = step, (self.batch_size + parts - 1) // parts
        if touches:
            heights = [worklist.work.picks[at].height for at in range(worklist.work.picks_count)]
            if [each.nbytes for each in touches] != heights:
                raise ValueError("touches need a byte for each row of each table")
            self.touch_addresses = np.array([each.ctypes.data for each in touches], np.uintp)
        self.touches = touches or None

    @property
    def rows_done(self):
        return min(self.batch * self.batch_size + self.rows_in, self.rows)

    cdef void try_other_team(self) noexcept nogil:
        """Short steps are faster on one thread whenever the cores share no cache, or are busy.

        That changes from minute to minute, so now and then a few steps are timed each way.
        """
        cdef int64_t place = self.batch % TRIAL_EVERY
        if place > 4 * TRIAL_STEPS or place % TRIAL_STEPS or self.engine.job.team == 1:
            return
        cdef double now = seconds_now(), seconds = now - self.trial_began
        self.trial_began = now
        if place == 2 * TRIAL_STEPS:  # the next few only warm the caches
            self.on_trial = self.engine.job.alone or seconds < TRIAL_STEPS * SHORT_STEP
            self.usual_seconds = seconds
            self.engine.job.alone ^= self.on_trial
        elif place == 4 * TRIAL_STEPS and self.on_trial and seconds > self.usual_seconds:
            self.engine.job.alone ^= True

    cdef void count_touches(self) noexcept nogil:
        cdef int64_t table, at
        cdef uint8_t* counts
        cdef const int64_t* rows
        cdef Picks* picks
        for table in range(self.worklist.work.picks_count):
            picks, counts = self.worklist.work.picks[table], <uint8_t*>self.touch_addresses[table]
            rows = picks.indices
            for at in range(picks.count[0] if picks.in_range else 0):
                counts[rows[at]] += counts[rows[at]] < 255

    cdef int update(self, const double* rates) except -1 nogil:
        cdef int64_t at
        for at in range(self.worklist.work.count):
            (<double*>self.worklist.work.rows[at].settings)[0] = rates[self.worklist.work.rows[at].column]
        if self.worklist.work.picks_count:
            deal_picks(&self.worklist.work)
        if self.touches is not None:
            self.count_touches()
        if self.worklist.work.control:
            run_norm(&self.worklist.work)
        return run_update(&self.worklist.work)

    def advance(self, const double[:, ::1] rates, double[::1] losses):
        """Take a step for each row of `rates` (a column for each group), or stop when time is up.

        Returns the number of steps. A batch whose loss passes `ceiling`, or whose loss or
        gradient is not finite, is not applied: `refused` is then set.
        """
        cdef int64_t start, size, first, part, count, steps = 0, effort = 0
        cdef int64_t piece = self.engine.piece_rows
        cdef double deadline = seconds_now() + SECONDS_PER_CALL, loss
        if rates.shape[1] != self.worklist.columns or len(losses) < len(rates):
            raise ValueError("rates need a column for each group, and losses an entry for each row")
        self.refused = False
        cdef int64_t readable = self.engine.cover(self.rows_done, min(piece, self.rows - self.rows_done))
        with nogil:
            while steps < rates.shape[0] and self.batch * self.batch_size < self.rows:
                start = self.batch * self.batch_size
                size = min(self.batch_size, self.rows - start)
                first = self.rows_in - self.rows_in % self.part_rows
                part = min(self.part_rows, size - first)
                count = min(piece, first + part - self.rows_in)
                if start + self.rows_in + count > readable:
                    break
                if self.rows_in == first:
                    self.part_sum = 0
                self.engine.job.step = self.step
                self.part_sum += self.engine.add_piece(
                    start + self.rows_in, count, 1 / (part * self.unit_weight),
                    self.rows_in == first, self.rows_in + count == first + part,
                )
                self.rows_in += count
                if self.rows_in == first + part or not isfinite(self.part_sum):
                    loss = self.part_sum / (part * self.unit_weight)
                    if not (isfinite(loss) and loss <= self.ceiling and self.engine.job.finite):
                        self.rows_in, self.refused, self.refused_loss = first, True, loss
                        break
                    self.update(&rates[steps, 0])
                    self.batch_sum = self.part_sum + (self.batch_sum if first else 0)
                if self.rows_in == size:
                    self.rows_in, loss = 0, self.batch_sum / (size * self.unit_weight)
                    losses[steps] = loss
                    self.loss_sum += loss * size
                    self.batch += 1
                    self.step += 1
                    steps += 1
                    self.try_other_team()
                effort += (count + 8) * self.engine.job.work
                if effort > 100000:  # the tiniest steps cost little more than reading the clock
                    effort = 0
                    if seconds_now() > deadline:
                        break
        return steps

    @property
    def gradient_finite(self):
        return self.engine.job.finite
