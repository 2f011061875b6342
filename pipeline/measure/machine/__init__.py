"""The machine that a job runs on: its hardware, load, allocator and device lock."""
