"""URLs in programs that take only folders.

The process that reads the arguments makes a folder that describes the model. The workers find that
folder's URL in the loader's settings.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Described(NamedTuple):
    folder: str
    name: str  # The URL, less what may be secret in it.
    settings: dict[str, Any]


def is_url(model: str | None) -> bool:
    return "://" in (model or "")


def below(url: str, *names: str | None) -> str:
    folder, mark, query = url.partition("?") if url.startswith("http") else (url, "", "")
    return "/".join([folder.rstrip("/"), *filter(None, names)]) + mark + query


def describe(url: str, revision: str | None, settings: Mapping[str, Any]) -> Described:
    from .._core.arguments import open_model
    from .._core.header_folder import make_lasting_header_folder

    if revision is not None:
        raise ValueError("a URL takes no revision; write hf://owner/name@revision")
    opened = open_model(url, components=True)
    folder = make_lasting_header_folder(opened)
    urls = {**settings.get("urls", {}), folder: url}
    return Described(folder, opened.path(), {**settings, "urls": urls})


def tokenizer_folder(tokenizer: str | None, model: str, folder: str) -> str | None:
    """`folder` is what stands for the model."""
    from .._api.remote import companions

    if tokenizer == model:
        return folder
    return companions(tokenizer) if tokenizer and is_url(tokenizer) else tokenizer
