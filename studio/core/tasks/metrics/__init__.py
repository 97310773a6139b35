"""What the tasks' metrics share. Each metric stands in the module of its task."""
