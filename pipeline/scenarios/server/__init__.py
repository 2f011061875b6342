"""The server scenario: a workload behind a dynamic batcher, under LoadGen's arrivals."""
