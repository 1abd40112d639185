"""Parameters of Boltzmann machines, clamping and its adjoint."""
