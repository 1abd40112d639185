"""Targets, chains and moves."""
