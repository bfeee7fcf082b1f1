"""Takes a run's checkpoints out of a map file again, when the run turns out to have nothing that may be kept."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def undone_if(is_void: Callable[[], bool], path: Path, is_empty: bool) -> Iterator[None]:
    """If so when its writers have ended, the file gets back its present bytes, or goes if it is empty now."""
    path = path.resolve()
    with tempfile.TemporaryFile(dir=path.parent) as kept:
        with path.open("rb") as file:
            shutil.copyfileobj(file, kept)
        try:
            yield
        finally:
            if is_void() and is_empty:
                path.unlink()
            elif is_void():
                kept.seek(0)
                with tempfile.TemporaryDirectory(dir=path.parent) as folder:
                    with (restored := Path(folder, path.name)).open("wb") as file:
                        shutil.copyfileobj(kept, file)
                    shutil.copymode(path, restored)
                    restored.replace(path)
