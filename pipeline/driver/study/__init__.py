"""The loop that runs jobs and races, on this machine or on Slurm, and that keeps and resumes their results."""
