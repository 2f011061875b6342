"""What results say about each configuration: its normalised times, and its loss. Nothing here judges."""
