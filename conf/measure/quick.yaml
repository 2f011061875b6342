max_seconds: 2
threshold: 0.05
