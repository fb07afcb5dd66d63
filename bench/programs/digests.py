"""digests.py stored|float FILE...: print the SHA-256 of each tensor, as safetensors reads it."""

import hashlib
import json
import sys

import safetensors


def main() -> None:
    as_float, digests = sys.argv[1] == "float", {}
    for path in sys.argv[2:]:
        with safetensors.safe_open(path, "torch" if as_float else "numpy") as file:
            for name in file.offset_keys():
                tensor = file.get_tensor(name)
                array = tensor.float().numpy() if as_float else tensor
                digests[name] = hashlib.sha256(array).hexdigest()
    print(json.dumps(digests))


if __name__ == "__main__":
    main()
