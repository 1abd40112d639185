"""A policy drawn on its maze."""

from typing import Any

import numpy as np

from qbm.ising import Array
from qbm.plots.basics import plain
from qbm.rl.maze import MOVES, Maze


def policy(axes: Any, maze: Maze, actions: Array, title: str = "") -> None:
    """A maze, with an arrow for each action, whose weight is its share of the runs.

    Optimal actions are black, and others red. A dot is "stay". Cells are shaded by mean reward.

    Parameters
    ----------
    axes
        A Matplotlib panel.
    maze
        A `Maze`.
    actions : (n_states,) or (runs, n_states)
        Such as an agent's `policy()`.
    title
        Shown above it, as plain text.

    Examples
    --------
    >>> figure, (axes,) = qbm.plots.figure()
    >>> maze = qbm.rl.Maze.crawford()
    >>> qbm.plots.policy(axes, maze, maze.optimal_actions().argmax(axis=1))
    """
    actions, optimal = np.atleast_2d(actions), maze.optimal_actions()
    spread = max(np.ptp(maze.mean_rewards), 1e-9)
    shades = np.full(maze.shape, np.nan)
    shades[*maze.cells.T] = (maze.mean_rewards - np.median(maze.mean_rewards)) / spread
    image = axes.imshow(shades, "PiYG", vmin=-1.2, vmax=1.2)
    image.set_cmap(image.get_cmap().with_extremes(bad="#555555"))
    for state, (row, column) in enumerate(maze.cells):
        for action, (down, right) in enumerate(MOVES):
            share = float(np.mean(actions[:, state] == action))
            style = {"color": "black" if optimal[state, action] else "red", "alpha": share**0.5}
            if share and (down or right):
                width = 0.01 + 0.06 * share
                axes.arrow(
                    column,
                    row,
                    0.22 * right,
                    0.22 * down,
                    width=width,
                    head_length=0.17,
                    lw=0,
                    **style,
                )
            elif share:
                axes.plot(column, row, "o", markersize=3 + 7 * share, **style)
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set_visible(True)
    axes.set_title(plain(title), fontsize="medium")
