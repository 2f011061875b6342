"""Datasets: where samples and their labels come from."""
