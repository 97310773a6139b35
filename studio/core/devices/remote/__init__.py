"""Boards over SSH and phones over adb. Whatever they send back is untrusted."""
