"""Estimators and verdicts, on plain numbers."""
