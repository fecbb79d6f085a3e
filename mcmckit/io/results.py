"""The one writer of a command's results. A folder holds one whole run, and nothing of anyone else's is touched.

A run works in a subfolder, where its checkpoints and fits outlast a kill. Once all its files are written they
take the place of the earlier run's. A manifest with each file's hash says which files are ours.
"""

import contextlib
import ctypes
import hashlib
import json
import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from mcmckit.io.unlisted_results import unlisted_results
from mcmckit.io.words import listed
from mcmckit.storage import folder_path, replacing

MANIFEST = ".mcmckit-results.json"
UNFINISHED = "mcmckit-unfinished"
REPORT = "report.html"
MOST_NAMED = 4


class ResultsFolder:
    """The folder for one run. Write each file to `folder / name`, and then call `publish`.

    Entering it checks, before any long work, that the run will be allowed to publish the files in `names`.
    `command` is the command's words, and `inputs` the files that it reads.
    """

    figure_format: str | None = None
    """The vector format in which the report's figures are also wanted."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        names: Iterable[str],
        command: list[str],
        inputs: Iterable[Path],
        force: bool,
    ) -> None:
        self.path, self.names, self.command, self.force = folder_path("out", path), list(names), command, force
        self.inputs = {one.resolve() for one in inputs}
        self.unfinished = folder_path("The place for unfinished work", self.path / UNFINISHED)
        self.staging, self._ready = self.unfinished / "writing", self.unfinished / "written"
        self._real = self.path.resolve()
        self._beside = self._real.parent / f".{self._real.name[-50:]}.mcmckit-swap"
        self._cleanup = contextlib.ExitStack()

    def __truediv__(self, name: str) -> Path:
        return self.staging / name

    def __enter__(self) -> "ResultsFolder":
        with contextlib.ExitStack() as cleanup:
            self._is_new = not self.path.exists()
            self.path.mkdir(parents=True, exist_ok=True)
            cleanup.enter_context(_locked(self.path))
            if self._ready.exists():
                # A run was killed while its files were moving in. The same command may finish it without --force.
                self._move_in()
                self.force |= _manifest(self.path).get("command") == self.command
            self._check(self.names)
            _discard(self._beside)
            shutil.rmtree(self.staging, ignore_errors=True)
            self.staging.mkdir(parents=True)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *error: Any) -> None:
        # After a failure the files written so far stay, as they may be all there is of the fit. A folder that
        # was made for this run, and is still empty, goes again.
        with self._cleanup:
            _remove_empty_folders(self.unfinished)
            if self._is_new:
                with contextlib.suppress(OSError):
                    self.path.rmdir()

    def _earlier_files(self) -> list[str]:
        """The files of the run that is in the folder."""
        if not (self.path / MANIFEST).exists():
            return unlisted_results(self.path)
        hashes = _manifest(self.path).get("files", {})
        present = [name for name in hashes if os.path.lexists(self.path / name)]
        if changed := [name for name in present if _hash(self.path / name) != hashes[name]]:
            raise ValueError(
                f"In {self.path}, {listed(changed, MOST_NAMED)} changed after mcmckit wrote it, so it will not be "
                "replaced. Move it, or choose another folder."
            )
        return present

    def _check(self, names: Iterable[str]) -> list[str]:
        """Refuse unless these files can replace the earlier run's, which are returned."""
        earlier, names = self._earlier_files(), list(names)
        at_stake = {(self.path / name).resolve() for name in [*earlier, *names]}
        for path in sorted(self.inputs):
            if path in at_stake or path.is_relative_to(self._real / UNFINISHED):
                raise ValueError(f"The results would replace {path}, which this command reads. Choose another folder.")
        if foreign := [name for name in names if name not in earlier and _is_in_the_way(self.path, name)]:
            raise ValueError(
                f"{self.path} holds {listed(foreign, MOST_NAMED)}, which mcmckit can't tell to be its own and will "
                "not replace, even with --force. Move it, or choose another folder."
            )
        if earlier and not self.force:
            raise ValueError(
                f"{self.path} already holds {listed(earlier, MOST_NAMED)}. Choose another folder, or add --force."
            )
        return earlier

    def take_over(self, subfolder: str) -> Path:
        """A place in the unfinished run, that starts with the earlier run's files from a subfolder of this name."""
        for name in self._earlier_files():
            if name.startswith(f"{subfolder}/") and not (self.unfinished / name).exists():
                _link(self.path / name, self.unfinished / name)
        return self.unfinished / subfolder

    def include(self, path: Path) -> None:
        """Add a file of the unfinished run to the results, under the name that it has there."""
        _link(path, self.staging / path.relative_to(self.unfinished))

    def publish(self) -> None:
        """Put the new files in the place of the earlier run's."""
        names = _files_in(self.staging)
        earlier = self._check(names)
        _write_manifest(self.staging, names, self.command)
        if not self._swap_in(earlier):
            if earlier and not (self.path / MANIFEST).exists():
                _write_manifest(self.path, earlier, [])
            self.staging.rename(self._ready)
            try:
                self._move_in()
            except KeyboardInterrupt:
                self._move_in()
            shutil.rmtree(self.unfinished)

    def _swap_in(self, earlier: list[str]) -> bool:
        """Exchange the two folders in one step, if the old one is ours alone and the system can."""
        ours = {MANIFEST, UNFINISHED, *earlier, *(name.partition("/")[0] for name in earlier)}
        entries = (path.relative_to(self.path) for path in self.path.rglob("*"))
        if any(name.parts[0] != UNFINISHED and name.as_posix() not in ours for name in entries):
            return False
        if Path.cwd().is_relative_to(self._real) or os.path.lexists(self._beside):
            return False
        try:
            shutil.copymode(self._real, self.staging)
            self.staging.rename(self._beside)
        except OSError:
            return False
        if not _exchange(self._beside, self._real):
            self._beside.rename(self.staging)
            return False
        _discard(self._beside)
        return True

    def _move_in(self) -> None:
        """Replace file by file, in steps that can be repeated after a kill.

        Every old file goes before a new one comes. The report is the first to go and the last to come, so a folder
        that has a report is whole.
        """
        if (self._ready / MANIFEST).exists():
            _remove_files(self.path, self._earlier_files())
            os.replace(self._ready / MANIFEST, self.path / MANIFEST)
        for name in sorted(_files_in(self._ready), key=lambda name: name == REPORT):
            if _is_in_the_way(self.path, name):
                raise ValueError(f"{self.path / name} is in the way of the results in {self._ready}. Move it.")
            (self.path / name).parent.mkdir(exist_ok=True)
            os.replace(self._ready / name, self.path / name)
        shutil.rmtree(self._ready, ignore_errors=True)


def _is_in_the_way(folder: Path, name: str) -> bool:
    parent = (folder / name).parent
    return os.path.lexists(folder / name) or (os.path.lexists(parent) and not parent.is_dir())


def _files_in(folder: Path) -> list[str]:
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def _hash(path: Path) -> str | None:
    if not path.is_file():
        return None
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _write_manifest(folder: Path, names: list[str], command: list[str]) -> None:
    with replacing(folder / MANIFEST) as scratch:
        content = {"command": command, "files": {name: _hash(folder / name) for name in names}}
        scratch.write_text(json.dumps(content, indent=1), encoding="ascii")


def _manifest(folder: Path) -> dict[str, Any]:
    try:
        content = json.loads((folder / MANIFEST).read_bytes())
        if any(Path(name).anchor or ".." in Path(name).parts for name in dict(content["files"])):
            raise ValueError("it names a file outside the folder")
    except (ValueError, TypeError, KeyError) as error:
        raise ValueError(f"{folder / MANIFEST} is damaged ({error}). Choose another folder.") from None
    return content


def _link(source: Path, target: Path) -> None:
    """A second name for a file, or a copy of it on a disk that has no hard links."""
    target.parent.mkdir(exist_ok=True)
    try:
        os.link(source, target)
    except OSError:
        with replacing(target) as scratch:
            shutil.copyfile(source, scratch)


def _remove_files(folder: Path, names: list[str]) -> None:
    for name in sorted(names, key=lambda name: name != REPORT):
        (folder / name).unlink(missing_ok=True)
    for subfolder in {Path(name).parent for name in names} - {Path()}:
        with contextlib.suppress(OSError):
            (folder / subfolder).rmdir()


def _remove_empty_folders(top: Path) -> None:
    for folder, _, _ in os.walk(top, topdown=False):
        with contextlib.suppress(OSError):
            os.rmdir(folder)


def _discard(folder: Path) -> None:
    """Delete a run that was swapped out. A file that came in at the last moment stays."""
    if folder.is_dir():
        names = list(_manifest(folder)["files"]) if (folder / MANIFEST).exists() else unlisted_results(folder)
        shutil.rmtree(folder / UNFINISHED, ignore_errors=True)
        _remove_files(folder, names)
        (folder / MANIFEST).unlink(missing_ok=True)
        _remove_empty_folders(folder)


def _exchange(first: Path, second: Path) -> bool:
    """Swap two names at once, by Linux's renameat2. Python has no call for it, and not every disk can."""
    from_working_folder, exchange = -100, 2
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    paths = from_working_folder, os.fsencode(first), from_working_folder, os.fsencode(second)
    return rename is not None and rename(*paths, exchange) == 0


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Keep a second command out of the folder, on systems and disks that have locks. A kill frees the lock."""
    with contextlib.ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            handle = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, handle)
            try:
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise ValueError(f"Another command is writing to {folder}. Wait, or choose another folder.") from None
            except OSError:
                pass
        yield
