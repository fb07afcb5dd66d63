"""SGLang's entry point, which runs in each of its processes."""

import os


def register() -> None:
    if os.environ.get("TENSORLIFT_SGLANG", "0") not in ("", "0"):
        from .sglang_hooks import register_hooks

        register_hooks()
