"""Problems on a paid solver. One that was accepted is fetched again, and never sent again.

Each is written down, under a label of its own, before it leaves. If its id is lost on the way
back, or in a kill, the label finds it. A resumed run repeats its updates since the checkpoint, and
so asks for the very problems that it has paid for.

An entry's status is "sent", "cancelling" or "done" while the solver may hold it; and otherwise
"refused", "failed", "cancelled" or "lost".
"""

import hashlib
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import dimod

from qbm.samplers.account import Entry
from qbm.samplers.budget import RESERVE, Meter
from qbm.samplers.cloud_guard import counted
from qbm.samplers.hardware.chip import ocean
from qbm.samplers.hardware.connection import keep_secret, without_tokens
from qbm.support.errors import QBMError, SamplerError
from qbm.support.files import to_json
from qbm.support.signals import interruptible

FIRST_PAUSE_SECONDS = 1.0
SECONDS_IN_FLIGHT = 60.0  # a request that got no reply may still arrive for this long
_SECONDS_TO_CANCEL = 5.0
_LONGEST_WAIT_SECONDS = 0.2  # on Windows before Python 3.14, Ctrl-C does not end a wait
_HELD = ("sent", "cancelling", "done")


class Call(NamedTuple):
    """`seconds` is an estimate. The `seed` tells equal problems of one run apart."""

    sampler: dimod.Sampler
    bqm: dimod.BQM
    parameters: dict[str, Any]
    seconds: float
    seed: int


def _wait(is_ready: Callable[[float], bool], deadline: float) -> bool:
    """Whether it came true in time. `is_ready` waits for at most the seconds that it is given."""
    while (left := deadline - time.monotonic()) > _LONGEST_WAIT_SECONDS:
        if is_ready(_LONGEST_WAIT_SECONDS):
            return True
    return is_ready(max(left, 0))


class _Job:
    def __init__(self, call: Call, meter: Meter) -> None:
        self.call, self.meter, self.solver = call, meter, call.sampler.solver
        fields, quadratic, _, labels = call.bqm.to_numpy_vectors(return_labels=True)
        text = to_json([self.solver.identity.dict(), labels, call.parameters, call.seed])
        parts = [text.encode(), *(array.tobytes() for array in (fields, *quadratic))]
        self.key = hashlib.sha256(b"".join(parts)).hexdigest()[:20]
        self.entry: Entry = meter.account.last_sent(self.key) or {"status": None}
        self.future: Any = None

    def note(self, **changes: Any) -> None:
        self.meter.account.note(self.entry, **changes)

    def problems(self, **settings: Any) -> Any:
        return ocean("dwave.cloud.api").Problems.from_config(self.solver.client.config, **settings)

    def _listed_id(self) -> str | None:
        with self.problems() as problems:
            found = problems.list_problems(label=self.entry["label"])
        return next((p.id for p in found if p.label == self.entry["label"]), None)

    def start(self) -> None:
        if self.entry["status"] in _HELD and not self.entry["id"]:
            until = min(self.entry["time"], time.time()) + SECONDS_IN_FLIGHT
            while not (found := self._listed_id()) and time.time() < until:
                time.sleep(min(FIRST_PAUSE_SECONDS, SECONDS_IN_FLIGHT / 4))
            self.note(**{"id": found} if found else {"status": "lost"})
        if self.entry["status"] in _HELD:
            self.future = self.solver.client.retrieve_answer(self.entry["id"])
            return
        self.meter.charge(seconds := RESERVE * self.call.seconds)
        name = self.call.parameters.get("label", "qbm")
        self.entry = {"label": f"{name} {secrets.token_hex(8)}", "id": None, "key": self.key}
        self.entry |= {"solver": self.solver.name, "graph_id": self.solver.graph_id}
        self.note(seconds=seconds, status="sent", time=time.time())
        parameters = self.call.parameters | {"label": self.entry["label"]}
        try:
            with counted():
                self.future = self.solver.sample_bqm(self.call.bqm, **parameters)
        except Exception as error:
            self._settle(0.0, "refused")
            raise SamplerError(f"The client refused a problem ({without_tokens(error)}).") from None

    def note_id(self, deadline: float) -> None:
        if self.future is not None and not self.entry["id"]:
            _wait(self._is_acknowledged, deadline)

    def _is_acknowledged(self, seconds: float) -> bool:
        try:
            found = self.future.wait_id(seconds)
        except TimeoutError:
            return False
        if found:  # a request that failed has none
            self.note(id=found)
        return True

    def _settle(self, billed: float, status: str) -> None:
        self.meter.settle(self.entry["seconds"], billed)
        self.note(seconds=billed, status=status)

    def answer(self, n_retries: int, timeout: float) -> dimod.SampleSet:
        """The client polls for ever by default, and its errors surface only in the answer."""
        attempt, deadline = 0, time.monotonic() + timeout
        while True:
            try:
                if self.future is None:
                    self.start()
                self.note_id(deadline)
                if not _wait(self.future.wait, deadline):
                    raise TimeoutError(f"no answer came within {timeout:g} s")
                answer = self.future.wait_sampleset()
                break
            except QBMError:
                raise
            except Exception as error:
                again = self._may_try_again(error)
                if again and self.entry["status"] == "cancelled":  # by us, so it never ran
                    self.future = None
                    continue
                if not again or (attempt := attempt + 1) > n_retries:
                    self.meter.account.has_seen_solver = False
                    which = f"problem {self.entry['id'] or self.entry['label']!r}"
                    raise SamplerError(
                        f"The solver failed on attempt {attempt + (not again)} at {which}"
                        f" ({without_tokens(error)})."
                    ) from None
                self.future = None
                time.sleep(FIRST_PAUSE_SECONDS * 4 ** (attempt - 1))
        if self.entry["status"] != "done":
            billed = answer.info.get("timing", {}).get("qpu_access_time")
            self._settle(self.entry["seconds"] if billed is None else billed / 1e6, "done")
        return answer

    def _may_try_again(self, error: Exception) -> bool:
        """Also notes what the error says has become of the problem."""
        errors, code = ocean("dwave.cloud.exceptions"), getattr(error, "error_code", None) or 0
        offline = isinstance(error, errors.SolverOfflineError)
        if isinstance(error, TimeoutError | errors.PollingTimeout):
            return False
        if isinstance(error, errors.CanceledFutureError):
            by_us = self.entry["status"] == "cancelling"
            self.note(status="cancelled")
            return by_us
        sent_now = self.future is not None and not self.entry["id"]
        if sent_now and (400 <= code < 500 or isinstance(error, errors.SolverFailureError)):
            self._settle(0.0, "refused")
        elif getattr(self.future, "remote_status", None) == "FAILED":
            self.note(status="failed")
            return offline
        elif code == 404:  # the solver keeps answers only for some time
            with suppress(Exception):
                if self._listed_id() is None:
                    self.note(status="lost")
        final = code in (400, 401, 403, 404) or isinstance(error, errors.SolverFailureError)
        return not final and isinstance(error, OSError)  # as every error of `requests` is


def answers(calls: list[Call], meter: Meter, n_retries: int, timeout: float) -> list[Any]:
    """All go out together. Whatever ends the wait, those still pending are cancelled."""
    keep_secret(calls[0].sampler.client.config.token)
    jobs = [_Job(call, meter) for call in calls]
    new = [job for job in jobs if job.entry["status"] not in _HELD]
    if new:
        meter.check(RESERVE * sum(job.call.seconds for job in new))
    with interruptible():
        try:
            for job in new:
                job.start()
            return [job.answer(n_retries, timeout) for job in jobs]
        except BaseException as error:
            if ids := _cancel([job for job in jobs if job.entry["status"] in _HELD[:2]]):
                error.add_note(f"The solver was asked to cancel {', '.join(ids)}.")
            raise


def _cancel(jobs: list[_Job]) -> list[str]:
    """At once: the client cancels on a thread, which a dying process would not wait for."""
    deadline = time.monotonic() + _SECONDS_TO_CANCEL
    for job in jobs:
        job.note(status="cancelling")
        job.note_id(deadline)
        if job.future is not None and not job.entry["id"]:
            job.future.cancel()
    if ids := [job.entry["id"] for job in jobs if job.entry["id"]]:
        # If this fails the problems run, and a resumed run fetches their answers.
        with suppress(Exception), jobs[0].problems(timeout=_SECONDS_TO_CANCEL, retry=None) as api:
            api.cancel_problems(ids)
    return ids
