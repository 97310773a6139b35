"""How to start the Python that is running the program."""

import sys
from pathlib import Path


def own_python() -> list[str]:
    """The start of a command. The child speaks UTF-8, and is as deaf as we are to another Python's variables."""
    program = Path(sys.executable)
    if program.name.lower() == "pythonw.exe":  # which does not hand its standard streams on properly
        program = program.with_name("python.exe")
    return [str(program), *(["-I"] if sys.flags.isolated else []), "-X", "utf8"]
