import pytest

from qbm.samplers.hardware import cloud
from tests.samplers.hardware.fake_solver import FakeSolver


@pytest.fixture
def server(monkeypatch, tmp_path_factory):
    """`dwave` finds it through Ocean's own configuration."""
    with FakeSolver(folder := tmp_path_factory.mktemp("ocean")) as fake:
        fake.file = folder / "dwave.conf"
        fake.file.write_text(
            "[defaults]\n" + "".join(f"{k} = {v}\n" for k, v in fake.configuration().items())
        )
        monkeypatch.setenv("DWAVE_CONFIG_FILE", str(fake.file))
        monkeypatch.setattr(cloud, "FIRST_PAUSE_SECONDS", 0.001)
        monkeypatch.setattr(cloud, "SECONDS_IN_FLIGHT", 0.0)
        yield fake
        fake.stuck.clear()
        fake.shutdown()
