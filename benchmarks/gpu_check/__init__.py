"""Does everything work on this GPU? It needs no Hydra, MLflow or network, and writes one file to attach to a report."""
