"""Where a board or a phone is reached."""

import re
from dataclasses import dataclass
from typing import Literal

from studio.core.jobs import StudioError

_SSH = re.compile(
    r"(?:ssh://|ssh\s+)?(?:(?P<user>\w[\w.@\\$-]{0,99})@)?"
    r"(?:(?P<host>\w[\w.-]{0,252})|\[(?P<ipv6>[0-9a-f:.]{2,45}(?:%[\w.-]{1,30})?)\])(?::(?P<port>[0-9]{1,5}))?/?",
    re.IGNORECASE,
)
_ADB = re.compile(r"adb://(?P<serial>[\w\[][\w.:\[\]%() -]{0,199}?)/?", re.IGNORECASE)
_WITH_PASSWORD = re.compile(r"(ssh://)?[^/:@]*:(?!//).*@", re.IGNORECASE | re.DOTALL)


@dataclass(frozen=True)
class Address:
    kind: Literal["ssh", "adb"]
    host: str  # for adb, the serial number, which over Wi-Fi is HOST:PORT
    user: str = ""
    port: int = 0

    def __str__(self) -> str:
        host = f"[{self.host}]" if self.kind == "ssh" and ":" in self.host else self.host
        return f"{self.kind}://{self.user}{'@' * bool(self.user)}{host}{f':{self.port}' * bool(self.port)}"


def without_password(text: str) -> str:
    """Refuse one that holds a password. The message does not repeat the text, since messages are logged."""
    if _WITH_PASSWORD.match(text.strip()):
        raise StudioError("An address cannot hold a password.", "Leave it out: you will be asked for it.")
    return text


def parse_address(text: str) -> Address:
    """Takes ssh://USER@HOST:PORT, of which only the host is needed, and adb://SERIAL."""
    text = without_password(text).strip()
    if phone := _ADB.fullmatch(text):
        return Address("adb", phone["serial"])
    if (board := _SSH.fullmatch(text)) and 0 < int(board["port"] or 1) < 65536:
        return Address("ssh", board["host"] or board["ipv6"], board["user"] or "", int(board["port"] or 0))
    raise StudioError(
        f"{text[:80]!r} is not the address of a device.",
        "Write a board's as pi@raspberrypi.local or pi@192.168.1.20:2222, and a phone's as adb://SERIAL.",
    )
