max_seconds: 10
threshold: 0.02
min_calls: 0
cold_cache: false
