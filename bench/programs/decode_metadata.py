"""Print a folder's training metadata as `tensorlift metadata --json` does, on safetensors."""

import json
import sys
from pathlib import Path
from typing import Any

from safetensors import safe_open


def decode(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: decode(member) for key, member in value.items()}
    if isinstance(value, list):
        return [decode(element) for element in value]
    if not isinstance(value, str):
        return value
    text = value.strip(" \t\n\v\f\r")
    if text[:1] + text[-1:] in ("{}", "[]"):
        try:
            return decode(json.loads(text, parse_constant=lambda _: None))
        except ValueError:
            return value
    return None if text == "None" else value


if __name__ == "__main__":
    found = {}
    for path in sorted(Path(sys.argv[1]).rglob("*.safetensors")):
        with safe_open(path, "numpy") as file:
            found[str(path)] = decode(file.metadata() or {})
    print(json.dumps(found))
