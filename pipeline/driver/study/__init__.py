"""The loop that runs jobs and races, resumes, and keeps their results; here or on Slurm."""
