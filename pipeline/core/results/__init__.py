"""What jobs and races found: the stored formats, and the table of metrics."""
