"""Takes a run's checkpoints out of a map file again, when the run turns out to have been wrong from the start."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def undone_by(error: type[Exception], path: Path, is_empty: bool) -> Iterator[None]:
    """On that error the file gets back its present bytes, or goes if it is empty now. Its writers must have ended."""
    path = path.resolve()
    with tempfile.TemporaryFile(dir=path.parent) as kept:
        with path.open("rb") as file:
            shutil.copyfileobj(file, kept)
        try:
            yield
        except error:
            if is_empty:
                path.unlink()
                raise
            kept.seek(0)
            with tempfile.TemporaryDirectory(dir=path.parent) as folder:
                with (restored := Path(folder, path.name)).open("wb") as file:
                    shutil.copyfileobj(kept, file)
                shutil.copymode(path, restored)
                restored.replace(path)
            raise
