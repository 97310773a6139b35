"""Downloads an image whose URL the user typed."""

import hashlib
import re
from pathlib import Path

from studio.core.jobs import StudioError, atomic_write, report
from studio.core.jobs.folders import store_folder

MAX_DOWNLOAD_BYTES = 100 << 20


def is_url(text: str) -> bool:
    return bool(re.match(r"https?://", text, re.IGNORECASE))


def download(url: str) -> Path:
    """Fetches it once for this run of the program, so that the preview and both sides see the same picture."""
    import http.client
    import urllib.parse
    import urllib.request

    name = re.sub(r"[^\w.-]", "_", url.partition("?")[0].rstrip("/").rpartition("/")[2]).strip(".")[-80:] or "picture"
    path = store_folder() / hashlib.sha256(url.encode()).hexdigest()[:16] / name
    if path.is_file():
        return path
    with atomic_write(path) as partial, partial.open("wb") as file:
        try:
            address = urllib.parse.quote(url, safe="%/:=&?~#+!$,;'@()*[]")
            request = urllib.request.Request(address, headers={"User-Agent": "model-studio"})
            with urllib.request.urlopen(request, timeout=30) as reply:
                while block := reply.read1(1 << 16):
                    report(f"Downloading {name}")
                    file.write(block)
                    if file.tell() > MAX_DOWNLOAD_BYTES:
                        raise ValueError(f"it is over {MAX_DOWNLOAD_BYTES >> 20} MB")
                if reply.length:
                    raise ValueError("the connection was cut")
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise StudioError(
                f"{url} could not be downloaded: {getattr(error, 'reason', error)}.",
                "Check the address, or save the picture and choose the file.",
            ) from error
    return path
