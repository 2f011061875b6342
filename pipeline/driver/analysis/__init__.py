"""What results say about each configuration: its times on one scale, and its loss. Nothing here judges."""
