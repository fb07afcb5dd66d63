"""The random number generators of Python, NumPy and PyTorch, as one object with a state."""

import importlib
import random
import sys
from typing import Any


def _get_state(generator: Any) -> Any:
    if isinstance(generator, random.Random):
        return generator.getstate()
    if hasattr(generator, "bit_generator"):
        return generator.bit_generator.state
    return generator.get_state()


def _set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, random.Random):
        generator.setstate(state)
    elif hasattr(generator, "bit_generator"):
        generator.bit_generator.state = state
    else:
        generator.set_state(state)


def _gpus(cuda: Any) -> list[int]:
    """The current one comes first, since a rank may get another GPU when it resumes."""
    count = cuda.device_count()
    return [(cuda.current_device() + offset) % count for offset in range(count)]


class RNGState:
    """The global generators of Python, NumPy and PyTorch, those of its GPUs, and any others given.

    The others may be of `random.Random`, NumPy or `torch.Generator`. None, as a data loader has
    by default, stands for the global ones. Each rank has its own.
    """

    __module__ = "tensorlift"

    def __init__(self, *generators: Any) -> None:
        self._generators = [each for each in generators if each is not None]
        for each in self._generators:
            kinds = "getstate", "get_state", "bit_generator"
            if not any(hasattr(each, name) for name in kinds):
                raise TypeError(f"a {type(each).__name__} is no random number generator")

    def state_dict(self) -> dict[str, Any]:
        state: dict[str, Any] = {"python": random.getstate()}
        if numpy := sys.modules.get("numpy"):
            state["numpy"] = numpy.random.get_state(legacy=False)
        if torch := sys.modules.get("torch"):
            state["torch"] = torch.get_rng_state()
            if torch.cuda.is_initialized():
                state["cuda"] = list(map(torch.cuda.get_rng_state, _gpus(torch.cuda)))
        return state | {"generators": list(map(_get_state, self._generators))}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if problem := self._find_mismatch(state):
            raise ValueError(problem)
        random.setstate(state["python"])
        if "numpy" in state:
            importlib.import_module("numpy").random.set_state(state["numpy"])
        if "torch" in state:
            torch = importlib.import_module("torch")
            torch.set_rng_state(state["torch"])
            if "cuda" in state and torch.cuda.is_available():
                for gpu, saved in zip(_gpus(torch.cuda), state["cuda"], strict=False):
                    torch.cuda.set_rng_state(saved, gpu)
        for generator, saved in zip(self._generators, state["generators"], strict=True):
            _set_state(generator, saved)

    def _find_mismatch(self, state: Any) -> str:
        if not isinstance(state, dict) or "generators" not in state:
            return "that is not the state of an RNGState"
        counts = len(self._generators), len(state["generators"])
        return (
            ""
            if counts[0] == counts[1]
            else "it has {} generators, and {} were saved".format(*counts)
        )
