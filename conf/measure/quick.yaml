defaults:
  - default
  - _self_

max_seconds: 2
threshold: 0.05
