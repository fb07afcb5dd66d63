"""copy_licences.py PREFIX: copy into lib/licenses those of the conda packages that a wheel bundles.

The LGPL also asks for a library's source, so such a package's recipe goes along. That has the
address of the source archive, and the patches.
"""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

USED = "crypto sqlite3 uring curl expat microhttpd z zstd"
PART_OF_MANYLINUX = "libgcc", "libstdcxx"


def bundled_files(prefix: Path) -> set[Path]:
    used = [next(prefix.glob(f"lib/lib{name}.so.*")) for name in USED.split()]
    listing = subprocess.run(["ldd", *used], check=True, capture_output=True, text=True).stdout
    return {Path(each).resolve() for each in (*used, *re.findall(r"=> (\S+) \(", listing))}


def main(prefix: Path) -> None:
    files = bundled_files(prefix)
    for record in prefix.glob("conda-meta/*.json"):
        package = json.loads(record.read_text())
        if package["name"] in PART_OF_MANYLINUX or files.isdisjoint(
            prefix / each for each in package["files"]
        ):
            continue
        info = Path(package["link"]["source"], "info")
        folder = prefix / "lib/licenses" / f"{package['name']}-{package['version']}"
        if package["license"] != "blessing":  # SQLite has no copyright.
            shutil.copytree(info / "licenses", folder)
        if "GPL" in package["license"]:
            shutil.copytree(info / "recipe", folder / "recipe")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
