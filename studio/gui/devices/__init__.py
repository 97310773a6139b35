"""The user's boards and phones: their list, the dialog that adds one, and the box that chooses one."""
