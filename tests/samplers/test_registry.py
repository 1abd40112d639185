import pytest
from hypothesis import given
from hypothesis import strategies as st

from qbm.samplers import Annealer, DimodSampler, Neal, QuantumAnnealer, from_command_line, resolve
from qbm.samplers.stored import Absent, restore
from qbm.support.errors import InputError
from qbm.support.settings import parse_settings, split_samplers


def test_defaults():
    assert resolve(None) == Neal()
    assert resolve(None, gamma=0.1) == QuantumAnnealer()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("nael", "Did you mean 'neal'"),
        ("sa:num_sweep=5", "Did you mean 'n_sweeps'"),
        ("sa:n_reads=0", "n_reads must be a whole number"),
        ("sa:n_reads=many", "n_reads must be a whole number"),
        ("sa:n_reads", "name=value"),
        ("sa:n_reads=1,n_reads=2", "twice"),
        ("gibbs:population=true", "no annealer"),
        ("sa:population=2", "true or false"),
        ("nowhere:Sampler", "Cannot import"),
        ("os:getcwd", "not a dimod sampler"),
        ("neal:Neal:num_sweep=5", "Did you mean 'num_sweeps'"),
    ],
)
def test_bad_options_name_the_cause(text, message):
    with pytest.raises(InputError, match=message):
        from_command_line(text)


def test_import_paths_work_everywhere_but_in_files():
    sampler = from_command_line("openjij:SASampler:n_reads=7,sparse=true")
    assert isinstance(sampler, DimodSampler)
    assert (sampler.n_reads, sampler.parameters) == (7, {"sparse": True})
    assert isinstance(resolve("openjij:SASampler"), DimodSampler)
    assert restore("openjij:SASampler") == Absent(was="openjij:SASampler")
    with pytest.raises(InputError, match="Unknown sampler"):
        resolve("population:annealer=openjij:SASampler")


def test_a_list_of_samplers_keeps_each_ones_settings():
    text = "neal:n_reads=9,n_sweeps=5, sa,dwave:anneal_schedule=[[0,0],[9,1]],openjij:SASampler"
    assert split_samplers(text) == [
        "neal:n_reads=9,n_sweeps=5",
        "sa",
        "dwave:anneal_schedule=[[0,0],[9,1]]",
        "openjij:SASampler",
    ]


@given(st.integers(1, 10**6), st.floats(1e-9, 1), st.sampled_from(["", " "]))
def test_settings_round_trip(n_reads, start, gap):
    text = f"sa:{gap}n_reads{gap}={gap}{n_reads},{gap}start={start!r}"
    assert resolve(text) == Annealer(n_reads=n_reads, start=start)


@given(st.lists(st.lists(st.integers(), max_size=3), max_size=3))
def test_bracketed_values_round_trip(value):
    assert parse_settings(f"a={value},b=true") == {"a": value, "b": True}


@given(st.sampled_from(["", "sa:", "pt:n_rungs=", "sqa:tolerance="]), st.text(max_size=12))
def test_any_text_gives_a_sampler_or_a_message(prefix, text):
    try:
        assert resolve(prefix + text).n_reads > 0
    except InputError as error:
        assert str(error)
