"""The runtimes of a model that generates. They share the values of `runtime` with those of any other model."""
