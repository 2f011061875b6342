"""Writing a measured model in a form that runs without this package."""
