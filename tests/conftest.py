import os
import signal
import socket

import numpy as np
import pytest
from hypothesis import settings
from typer.testing import CliRunner

from qbm.cli.main import app
from qbm.evaluation import solving

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def usual_signals():
    """A job in the background, or under nohup, begins with some signals ignored."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        signal.signal(number, signal.SIG_DFL)


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    """No test may spend a developer's own QPU time, or reach any other host."""
    for name in [
        name for name in os.environ if name.startswith("DWAVE_") or name.lower().endswith("_proxy")
    ]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("DWAVE_CONFIG_FILE", os.devnull)
    look_up = socket.getaddrinfo

    def guarded(host, *arguments, **options):
        assert host in ("127.0.0.1", "localhost", None), f"a test tried to reach {host}"
        return look_up(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def force_sampling(monkeypatch):
    """A function after whose call even the smallest machine is sampled; `False` undoes that."""
    usual = solving.WORTH_OF_EXACTNESS
    return lambda forced=True: monkeypatch.setattr(
        solving, "WORTH_OF_EXACTNESS", usual * (not forced)
    )


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs `qbm` in `tmp_path`, and checks its exit status."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run
