"""The process that the user starts. It plans jobs, keeps their results and decides, and it never imports torch."""
