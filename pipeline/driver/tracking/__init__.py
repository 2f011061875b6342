"""The only code that imports MLflow. It does so inside functions: the import takes two seconds."""
