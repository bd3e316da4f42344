"""Instance types: where they come from, their labels, their allocatable and their prices."""
