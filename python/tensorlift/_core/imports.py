"""Acting on another package's modules without being the one to import them."""

import sys
from collections.abc import Callable, Collection
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class ImportWatcher:
    """While it is started, it calls back with each of these modules as soon as that has run."""

    def __init__(self, names: Collection[str], on_import: Callable[[ModuleType], None]) -> None:
        self._names, self.on_import = names, on_import

    @property
    def is_started(self) -> bool:
        return self in sys.meta_path

    def start(self) -> None:
        """It calls back at once for those that are imported already."""
        if not self.is_started:
            sys.meta_path.insert(0, self)
            for module in filter(None, map(sys.modules.get, self._names)):
                self.on_import(module)

    def stop(self) -> None:
        if self.is_started:
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name not in self._names:
            return None
        others = (each for each in sys.meta_path if each is not self and hasattr(each, "find_spec"))
        spec = next(filter(None, (each.find_spec(name, path, target) for each in others)), None)
        if spec and spec.loader:
            spec.loader = _Loader(spec.loader, self)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, loader: Any, watcher: ImportWatcher) -> None:
        self.loader, self._watcher = loader, watcher

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self.loader.exec_module(module)
        if self._watcher.is_started:
            self._watcher.on_import(module)
