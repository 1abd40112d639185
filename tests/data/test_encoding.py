import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import qbm
from qbm.data.encoding import Encoding
from qbm.data.learning_columns import N_BINS

KINDS = [
    st.booleans(),
    st.sampled_from([-1, 1]),
    st.sampled_from(["yes", "no"]),
    st.sampled_from(["é", "=b", "c d"]),
]
NUMBERS = st.lists(st.floats(-1e300, 1e300), min_size=2, max_size=19).filter(lambda v: min(v) < 0)


@given(st.data())
def test_discrete_columns_come_back_whole_in_any_column_order(data):
    table = pd.DataFrame(
        {f"c{k}": data.draw(st.lists(kind, min_size=6, max_size=6)) for k, kind in enumerate(KINDS)}
    )
    encoding = Encoding.from_settings(json.loads(json.dumps(Encoding.learn(table).to_settings())))
    units = encoding.encode(table[table.columns[::-1]].assign(extra=1))
    assert encoding.decode(units).to_dict("list") == table.to_dict("list")


@given(NUMBERS, st.sampled_from(["codes", "bins"]))
def test_numbers_keep_their_order_and_their_bin(values, numbers):
    table = pd.DataFrame({"x": sorted(values)})
    encoding = Encoding.learn(table, numbers=numbers)
    units = encoding.encode(table)
    places = units @ np.arange(1, units.shape[1] + 1)
    assert units.shape[1] <= N_BINS and (np.diff(places) >= 0).all()
    assert np.array_equal(encoding.encode(encoding.decode(units)), units)


@given(st.lists(st.floats(-1e9, 1e9, width=32) | st.integers(0, 9), min_size=1, max_size=60))
def test_any_numbers_have_units_and_a_finite_term(values):
    table = pd.DataFrame({"x": values})
    encoding = Encoding.learn(table, may_drop=False)
    units, log_terms = encoding.encode_with_terms(table)
    assert np.isfinite(log_terms).all() and not np.isnan(units[:, 0]).any()
    if encoding.columns[0].kind != "count":
        assert encoding.decode(units)["x"].tolist() == pytest.approx(
            values, abs=1e-6 * np.ptp(values)
        )


def test_a_common_value_takes_one_bin(rng):
    table = pd.DataFrame({"x": rng.lognormal(size=2000) * (rng.random(2000) < 0.08)})
    counts = Encoding.learn(table, numbers="bins").encode(table).sum(axis=0)
    assert len(counts) == N_BINS and counts[0] == (table.x == 0).sum() and np.ptp(counts[1:]) <= 1


def test_a_new_level_is_missing_and_rare():
    encoding = Encoding.learn(pd.DataFrame({"kind": list("abc") * 3, "n": [1, 2, 4] * 3}))
    with pytest.warns(UserWarning, match="no training row had"):
        units, terms = encoding.encode_with_terms(
            pd.DataFrame({"kind": list("zaa"), "n": [1, 1, 40]})
        )
    assert np.isnan(units).sum(axis=1).tolist() == [3, 0, 0] and units[2, 3:].tolist() == [0, 0, 1]
    assert terms[:2] == pytest.approx([-np.log(10), 0]) and terms[2] < -20


def test_identifiers_become_no_units(rng):
    rows = np.sort(rng.permutation(2000)[:1000])
    table = pd.DataFrame({"row": rows, "name": [f"p{k}" for k in rows], "PatientID": rows * 7919})
    table["income"] = rng.permutation(10**6)[:1000]
    assert [column.name for column, _ in Encoding.learn(table).used] == ["row", "income"]
    with pytest.raises(qbm.InputError, match="'name' has 500 different values"):
        Encoding.learn(table.assign(name=[f"p{k // 2}" for k in range(1000)]))


def test_new_rows_cannot_change_the_rule():
    encoding = Encoding.learn(
        pd.DataFrame({"x": [1.0, 2.0, 3.0], "kind": list("abc"), "on": [0, 1, 1]}), numbers="codes"
    )
    with pytest.raises(qbm.InputError, match="cannot encode 'z'"):
        encoding.encode(pd.DataFrame({"x": [1.0], "kind": ["z"], "on": [1]}))
    with pytest.warns(UserWarning, match="'z'"):
        units = encoding.encode(
            pd.DataFrame({"x": [99, 0], "kind": ["z", "B"], "on": ["Yes", "f"]})
        )
    assert units.tolist() == [[1, 1, 0, 0, 0, 1], [0, 0, 0, 1, 0, 0]]
    with pytest.raises(qbm.InputError, match="Row 0, column 'on'"):
        encoding.encode(pd.DataFrame({"x": [1.0], "kind": ["a"], "on": [2]}))
    with pytest.raises(qbm.InputError, match="lacks a column"):
        encoding.encode(pd.DataFrame({"x": [1.0], "kind": ["a"]}))


@pytest.mark.parametrize(
    ("cells", "kind", "n_values"),
    [
        (["Yes", "yes", "no", "maybe"], "levels", 3),
        (["T", "F", "N"], "levels", 3),
        ([1, "1", 2, "x"], "levels", 3),
        (["N", "F"], "binary", 2),
        (["Yes", "yes"], "binary", 2),
        ([Decimal("1.5"), Decimal(2), Decimal(7)], "real", 0),
    ],
)
def test_only_spellings_of_one_value_are_merged(cells, kind, n_values):
    table = pd.DataFrame({"c": cells})
    (column,) = (encoding := Encoding.learn(table)).columns
    assert (column.kind, len(column.values)) == (kind, n_values)
    assert kind != "levels" or (encoding.encode(table).sum(axis=1) == 1).all()


def test_filling_keeps_the_types_of_columns():
    table = pd.DataFrame(
        {"day": pd.to_datetime(["2026-01-01", "2026-02-01"] * 2), "n": pd.array([1, 5, 9, 9])}
    )
    encoding = Encoding.learn(table)
    holed, units = table.mask(np.eye(4, 2, dtype=bool)), encoding.encode(table)
    assert encoding.fill(holed, lambda column, place: column.decode(units[:, place])).equals(table)
