"""Recording, making, measuring and reporting the variants of a project."""
