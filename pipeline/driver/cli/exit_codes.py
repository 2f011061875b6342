"""The exit codes, which are part of the contract with users' scripts."""

DONE = 0
FAILED = 1  # A job failed, or none could run.
WRONG_USAGE = 2
NOT_GOOD_ENOUGH = 3  # The gate found a regression, or nothing meets the limits.
TOO_NOISY = 4  # The gate could not tell whether there is a regression.
BY_SIGNAL = 128  # The signal's number is added to this, as shells do.
