"""The code that the driver and the workers share. Nothing here imports torch."""
