"""The one decision: which job to ship, and why each other one lost. No other code judges."""
