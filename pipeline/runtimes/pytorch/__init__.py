"""The runtimes in which PyTorch itself runs the model."""
