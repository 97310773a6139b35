"""Libraries for microcontrollers: integer kernels, one arena, and no system."""
