import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st

import qbm
from qbm.rl import Maze


def test_optimal_actions_of_the_papers_maze():
    found = ["".join(np.array(list("URDLS"))[row]) for row in Maze.crawford().optimal_actions()]
    assert " ".join(found) == "S L L L L U UL U UL U UL L U UL"
    assert Maze.crawford().admissible.sum() == 50


@pytest.mark.parametrize("n", [3, 4, 10])
def test_the_random_level(n):
    assert Maze.crawford(n, random_rewards=True).random_fidelity() == pytest.approx(
        (18 * n + 7) / (48 * n + 24)
    )


@pytest.mark.parametrize("options", [{}, {"wind": 0.2, "walls": "allowed", "random_rewards": True}])
def test_gymnasiums_checker(options):
    check_env(Maze.crawford(**options), skip_render_check=True)


def test_wind_and_random_rewards(rng):
    maze = Maze.from_text("?.\n.#", wind=0.2)
    rewards, reached = maze.transitions(np.zeros(20_000, int), np.ones(20_000, int), rng)
    assert np.bincount(reached) / 20_000 == pytest.approx(
        [0.1, 0.8, 0.1], abs=4 * 0.4 / np.sqrt(20_000)
    )
    assert set(rewards[reached == 0]) == {0, 200} and set(rewards[reached > 0]) == {100}
    assert Maze.from_text("5 -1.5").optimal_values[0, 4] == pytest.approx(5 / (1 - 0.8))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("R..\n.x.", "Line 2, column 2"),
        ("\nR . .\n. .", "Line 3, column 4"),
        ("R.\n...", "Line 2, column 3"),
        ("##", "no cell"),
        ("." * 10_001, "limit is 10,000"),
    ],
    ids=range(5),
)
def test_a_malformed_map_is_refused(text, cause):
    with pytest.raises(qbm.InputError, match=cause):
        Maze.from_text(text)


@given(
    st.lists(st.text(".RP?#", min_size=3, max_size=3), max_size=4),
    st.sampled_from(["\n", "\r\n", "\n\n  "]),
)
def test_spacing_does_not_change_a_map(rows, newline):
    rows = ["R.#", *rows]
    plain, spaced = (
        Maze("\n".join(rows)),
        Maze("\ufeff" + newline.join(" ".join(row) for row in rows) + newline),
    )
    assert np.array_equal(plain.optimal_values, spaced.optimal_values)
    assert plain.n_states == sum(cell != "#" for cell in "".join(rows))


@given(st.text(".R#x1 -\n", max_size=12))
def test_any_text_is_a_maze_or_a_message_with_its_place(text):
    try:
        assert Maze(text).optimal_actions().any(axis=1).all()
    except qbm.InputError as error:
        assert str(error).startswith("Line ")
