"""The path to a QPU, or to any structured sampler. Ocean's hardware packages load only on use."""
