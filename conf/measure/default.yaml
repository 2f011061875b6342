# The keys under measure keep their defaults.
