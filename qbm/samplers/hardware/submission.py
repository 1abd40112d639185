"""One call to a device: within the budget, with bounded retries, and no token in any message."""

import secrets
import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dimod
import numpy as np

from qbm.ising import Array
from qbm.ising.bqm import read_spins
from qbm.samplers.account import Account
from qbm.samplers.base import check_reads
from qbm.samplers.dimod_sampler import innermost
from qbm.support.errors import BudgetError, SamplerError
from qbm.support.files import replacing

FIRST_PAUSE_SECONDS = 1.0
# By name, so that the cloud client need not be installed. A problem that timed out is not sent
# again: it may still run, and be charged.
_FINAL = {"SolverAuthenticationError", "SolverFailureError", "TimeoutError", "PollingTimeout"}
_PASSING = {
    "RequestError",
    "RequestException",
    "ConnectionError",
    "CanceledFutureError",
    "RetryCondition",
}


def without_token(error: BaseException, token: str | None) -> str:
    text = f"{type(error).__name__}: {error}"
    for part in (token or "").split():
        text = text.replace(part, "[token]")
    return text


def _within(seconds: float, call: Any) -> Any:
    """The cloud client polls for ever by default, and cannot be interrupted."""
    future: Future[Any] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    try:
        return future.result(seconds)
    except TimeoutError:
        raise TimeoutError(f"no answer came within {seconds:g} s") from None


@dataclass(frozen=True)
class Submission:
    """Wraps the calls to any dimod sampler, and charges each to `account`."""

    account: Account
    budget: float | None
    paid: bool
    n_retries: int
    timeout: float
    answers: str | None

    def send(
        self, sampler: dimod.Sampler, bqm: dimod.BQM, parameters: dict[str, Any], n_reads: int,
        seconds: float,
    ) -> tuple[Array, Array]:  # fmt: skip
        """Spins in the order of the model's variables, and their counts, for an estimated time."""
        account = self.account

        def call() -> dimod.SampleSet:
            answer = sampler.sample(bqm, **parameters)
            answer.resolve()  # a solver's errors surface only here
            return answer

        for attempt in range(self.n_retries + 1):
            if self.budget is not None and account.qpu_seconds + seconds > self.budget:
                raise BudgetError(
                    f"The QPU budget of {self.budget:g} s is used up: {account.qpu_seconds:.3f} s"
                    f" are spent, and the next call needs {seconds:.3f} s. Resume with a larger"
                    " budget."
                )
            account.qpu_seconds += seconds  # a call that fails may have been charged all the same
            account.qpu_calls += 1
            try:
                answer = _within(self.timeout, call) if self.paid else call()
                break
            except Exception as error:
                kinds = {kind.__name__ for kind in type(error).__mro__}
                if attempt == self.n_retries or kinds & _FINAL or not kinds & _PASSING:
                    config = getattr(getattr(innermost(sampler), "client", None), "config", None)
                    cause = without_token(error, getattr(config, "token", None))
                    raise SamplerError(
                        f"The solver failed on attempt {attempt + 1} ({cause})."
                    ) from None
                time.sleep(FIRST_PAUSE_SECONDS * 4**attempt)
        reported = answer.info.get("timing", {}).get("qpu_access_time")
        if reported is not None or self.budget is None:
            account.qpu_seconds += (reported or 0) / 1e6 - seconds
        spins, counts = read_spins(answer, list(bqm.variables))
        check_reads(type(sampler).__name__, counts, n_reads)
        return spins, counts

    def keep(self, bqm: dimod.BQM, **arrays: Any) -> None:
        """Write one call's problem and answer, if answers are kept."""
        if self.answers is None:
            return
        fields, (heads, tails, couplings), _ = bqm.to_numpy_vectors(list(bqm.variables))
        folder = Path(self.answers)
        folder.mkdir(parents=True, exist_ok=True)
        # After a kill the count of calls may repeat, and nothing paid for is overwritten.
        with replacing(folder / f"{self.account.qpu_calls:06d}-{secrets.token_hex(3)}.npz") as file:
            np.savez_compressed(
                file, qubits=np.array(list(bqm.variables)), fields=fields,
                couplers=np.column_stack([heads, tails]), couplings=couplings, **arrays,
            )  # fmt: skip
