"""Puts a folder on the user's PATH, or takes it off: `user_path.py add|remove FOLDER`.

NSIS cannot do this itself: it cuts a text at 1,024 characters, and would destroy a longer PATH.
"""

import sys


def changed(path: str, verb: str, folder: str) -> str:
    others = [entry for entry in path.split(";") if entry.lower() != folder.lower()] if path else []
    return ";".join([*others, folder] if verb == "add" else others)


if __name__ == "__main__" and sys.platform == "win32":
    import winreg

    with winreg.CreateKey(winreg.HKEY_CURRENT_USER, "Environment") as key:
        try:
            before, kind = winreg.QueryValueEx(key, "Path")
        except FileNotFoundError:
            before, kind = "", winreg.REG_EXPAND_SZ
        winreg.SetValueEx(key, "Path", 0, kind, changed(before, *sys.argv[1:]))
