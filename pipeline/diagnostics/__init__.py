"""What is measured after the rounds: memory, profiles, the timing audit and its findings."""
