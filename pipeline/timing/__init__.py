"""Clocks, paired rounds and the gate."""
