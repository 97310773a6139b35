"""How to start the Python that is running the program."""

import sys
from pathlib import Path


def python_argv() -> list[str]:
    """Return the command prefix for a child Python, in UTF-8 mode, and isolated (-I) if this one is."""
    program = Path(sys.executable)
    if program.name.lower() == "pythonw.exe":  # which does not pass its standard streams on properly
        program = program.with_name("python.exe")
    return [str(program), *(["-I"] if sys.flags.isolated else []), "-X", "utf8"]
