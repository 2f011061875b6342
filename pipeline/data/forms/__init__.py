"""How a table holds the samples and labels of a task whose label is more than one class or text."""
