"""Pictures a dashboard with headless Chromium: python scripts/screenshot.py PAGE PICTURE [HEIGHT]"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
_OFFLINE = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --hide-scrollbars --enable-logging=stderr"
)


def open_page(page: Path, *flags: str) -> subprocess.CompletedProcess[str]:
    if CHROMIUM is None:
        raise SystemExit("Chromium is not on PATH")
    as_root = ["--no-sandbox"] * (os.geteuid() == 0)  # without which it refuses to start
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        command = [CHROMIUM, *_OFFLINE.split(), *as_root, f"--user-data-dir={profile}", *flags]
        return subprocess.run(
            [*command, page.resolve().as_uri()], capture_output=True, text=True, check=True, timeout=180
        )


if __name__ == "__main__":
    if len(sys.argv) < 3:
        raise SystemExit(__doc__)
    page, picture, height = [*sys.argv[1:], "1150"][:3]
    open_page(Path(page), f"--screenshot={Path(picture).resolve()}", f"--window-size=1360,{height}")
