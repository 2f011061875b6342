"""The steps of a job in a worker, each from the job's settings."""
