"""What the tasks share: their base class, putting data through a workload, and comparing scores."""
