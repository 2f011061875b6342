"""Part of the contract with users' scripts."""

DONE = 0
FAILED = 1  # a job failed, or none could run
WRONG_USAGE = 2
NOT_GOOD_ENOUGH = 3  # a regression, or nothing meets the limits
TOO_NOISY = 4
BY_SIGNAL = 128  # plus the signal's number, as shells report it
