"""Calls to a device, within the budget."""

import secrets
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dimod
import numpy as np

from qbm.ising import Array
from qbm.ising.bqm import read_spins
from qbm.samplers.base import check_reads
from qbm.samplers.budget import Meter
from qbm.samplers.cloud_guard import no_paid_calls
from qbm.samplers.hardware import cloud
from qbm.samplers.hardware.cloud import Call
from qbm.support.errors import QBMError, SamplerError
from qbm.support.files import atomic_write


@dataclass(frozen=True)
class Submission:
    meter: Meter
    paid: bool
    n_retries: int
    timeout: float
    answers: str | None

    def send(self, calls: list[Call], n_reads: int) -> list[tuple[Array, Array]]:
        """For each, the spins in the order of its model's variables, and their counts."""
        if self.paid:
            answers = cloud.answers(calls, self.meter, self.n_retries, self.timeout)
        else:
            self.meter.check(sum(call.seconds for call in calls))
            answers = list(map(self._locally, calls))
        found = [
            read_spins(a, list(call.bqm.variables)) for a, call in zip(answers, calls, strict=True)
        ]
        for _, counts in found:
            check_reads(type(calls[0].sampler).__name__, counts, n_reads)
        return found

    def _locally(self, call: Call) -> dimod.SampleSet:
        self.meter.charge(call.seconds)
        try:
            with no_paid_calls(call.sampler):
                answer = call.sampler.sample(call.bqm, **call.parameters)
                reported = answer.info.get("timing", {}).get("qpu_access_time")
        except QBMError:
            raise
        except Exception as error:
            raise SamplerError(f"The solver failed ({type(error).__name__}: {error}).") from error
        if reported is not None or self.meter.budget is None:
            self.meter.settle(call.seconds, (reported or 0) / 1e6)
        return answer

    def keep(self, bqm: dimod.BQM, **arrays: Any) -> None:
        """Write one call's problem and answer, if answers are kept."""
        if self.answers is None:
            return
        fields, (heads, tails, couplings), _ = bqm.to_numpy_vectors(list(bqm.variables))
        folder = Path(self.answers)
        folder.mkdir(parents=True, exist_ok=True)
        # After a kill the count of calls may repeat, and nothing paid for is overwritten.
        with atomic_write(
            folder / f"{self.meter.account.qpu_calls:06d}-{secrets.token_hex(3)}.npz"
        ) as file:
            np.savez_compressed(
                file, qubits=np.array(list(bqm.variables)), fields=fields,
                couplers=np.column_stack([heads, tails]), couplings=couplings, **arrays,
            )  # fmt: skip
