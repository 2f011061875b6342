"""The models of `model=hf/NAME` and `model=hf/FOLDER`, as their own libraries load them."""
