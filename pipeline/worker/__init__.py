"""The functions that the driver calls in a process of their own."""
