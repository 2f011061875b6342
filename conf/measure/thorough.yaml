max_seconds: 60
threshold: 0.01
min_calls: 44  # enough for a 90th percentile
