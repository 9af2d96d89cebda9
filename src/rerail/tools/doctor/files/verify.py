"""Hashes the model's files against a checksum list, or against a revision on the Hugging Face Hub.

A list may be as `sha256sum`, `shasum --tag` or `git lfs ls-files -l` writes it.
"""

import hashlib
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from signal import SIGINT
from threading import Event, Lock

from rerail.report.words import counted
from rerail.tools.doctor.files.huggingface import siblings
from rerail.tools.doctor.files.signals import on_signals
from rerail.tools.doctor.files.text import read_text
from rerail.tools.doctor.findings import LIKELY, SHOWN, Cause, Finding, NotTested, RuledOut
from rerail.tools.errors import ToolError
from rerail.tools.progress import progress

_MEGABYTE, _READERS, _MOST_NAMED = 2**20, 4, 20
_HASH = r"(?<!\w)(?:sha256:)?(?P<hash>[0-9a-f]{64})(?!\w)"
_LISTED = (  # as sha256sum and git lfs write it, as BSD does, and as a table has it
    re.compile(rf"""^\W*{_HASH}"?[\s,;]+(?:[*-] ?)?"?(?P<name>[^"\t,;]+)""", re.I),
    re.compile(rf"""^(?:SHA256 ?\(|\W*?)(?P<name>[\w.][^"\t,;|)]*?)[\s"),;:=|]+{_HASH}""", re.I),
)
_WEIGHTS = (".safetensors", ".gguf")


def verify(model: Path, against: str) -> Iterator[Finding]:
    """Compares the model's files with `against`: a file of checksums, or OWNER/NAME with an optional @REVISION."""
    folder = model if model.is_dir() else model.parent
    sums = _on_hub(against) if _is_repository(against) else _listed(Path(against))
    ours = [path for path in sorted(folder.rglob("*")) if path.is_file()] if model.is_dir() else siblings(model)
    expected = {path: sum for path in ours if path.is_file() and (sum := _sum_of(path.relative_to(folder), sums))}
    if not expected:
        raise ToolError(f"{against} names none of the files of {model}. Check that they belong together.")
    hashes = _hashes(expected)
    differing = [path for path, sum in hashes.items() if sum != expected[path]]
    # A repository has other formats too, so only the other shards of a file that we have count as missing.
    wanted = {shard for path in expected for shard in siblings(path) if _sum_of(shard.relative_to(folder), sums)}
    missing = sorted(wanted - expected.keys())
    if differing or missing:
        yield _damage(against, differing, missing)
    unchecked = [path for path in ours if path not in hashes and (path in expected or path.suffix in _WEIGHTS)]
    if unchecked:
        why = "the check was interrupted" if len(hashes) < len(expected) else f"{against} has no checksum for them"
        left = f"{counted(len(unchecked), 'file')}, such as {unchecked[0].name}, went unchecked: {why}."
        yield NotTested("corrupt-files", left)
    elif not (differing or missing):
        yield RuledOut("corrupt-files", f"The checksums of {counted(len(hashes), 'file')} match {against}.")


def _damage(against: str, differing: list[Path], missing: list[Path]) -> Cause:
    faults = [*(f"{path.name} differs" for path in differing), *(f"{path.name} is missing" for path in missing)]
    named = [*faults[:_MOST_NAMED], f"and {len(faults) - _MOST_NAMED} more"] if faults[_MOST_NAMED:] else faults
    evidence = f"Compared with {against}, {', '.join(named)}."
    if missing or any(path.suffix in _WEIGHTS or path.stat().st_size > _MEGABYTE for path in differing):
        return Cause("corrupt-files", SHOWN, evidence, "Download these files again.")
    return Cause("corrupt-files", LIKELY, evidence, "Download these again, unless you edited them yourself.")


def _is_repository(against: str) -> bool:
    is_like_a_file = Path(against).parent.is_dir() and re.search(r"sums?$|\.(?:txt|sha256|csv)$", against, re.I)
    return not (Path(against).exists() or is_like_a_file) and bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+(?:@\S+)?", against))


def _listed(path: Path) -> dict[str, str]:
    lines = (form.search(line[:1000]) for line in read_text(path).split("\n") for form in _LISTED)
    sums = {line["name"].strip().replace("\\", "/"): line["hash"].lower() for line in lines if line}
    if not sums:
        raise ToolError(f"{path} has no SHA-256 checksums. Each line needs a hash and a name, as sha256sum writes.")
    return sums


def _on_hub(named: str) -> dict[str, str]:
    from huggingface_hub.hf_api import HfApi, RepoFile

    repository, _, revision = named.partition("@")
    try:
        listed = HfApi().list_repo_tree(repository, revision=revision or None, recursive=True)
        files = [entry for entry in listed if isinstance(entry, RepoFile)]
    except Exception as error:  # the hub's own errors, and those of its HTTP client
        reason = str(error).strip().partition("\n")[0]
        raise ToolError(f"{named} is not a file, and the Hugging Face Hub did not list it: {reason}") from None
    return {file.path: file.lfs.sha256 if file.lfs else file.blob_id for file in files}


def _sum_of(path: Path, sums: dict[str, str]) -> str:
    """Looks up a file's checksum. The list may be of another folder, so the end of a name is enough if unique."""
    name = path.as_posix()
    ending = {sum for listed, sum in sums.items() if listed.endswith("/" + name)} if name not in sums else {sums[name]}
    return ending.pop() if len(ending) == 1 else ""


def _hashes(expected: dict[Path, str]) -> dict[Path, str]:
    """Hashes several files at a time, and after Ctrl-C returns those that are done.

    `huggingface_hub.verify_repo_checksums` does neither, shows no progress, and cannot check one GGUF of a folder.
    """
    hashes: dict[Path, str] = {}
    stop, lock = Event(), Lock()

    def add(path: Path, advance: Callable[[int], None]) -> None:
        # The hub knows small files by git's hash.
        digest = hashlib.sha1(b"blob %d\0" % path.stat().st_size) if len(expected[path]) == 40 else hashlib.sha256()
        with path.open("rb") as file:
            while block := file.read(_MEGABYTE):
                if stop.is_set():
                    return
                digest.update(block)
                with lock:
                    advance(len(block) // _MEGABYTE)
        hashes[path] = digest.hexdigest()

    total = sum(path.stat().st_size // _MEGABYTE for path in expected)
    with (
        progress("Megabytes hashed", total) as advance,
        on_signals(stop.set, SIGINT),
        ThreadPoolExecutor(_READERS) as pool,
    ):
        try:
            list(pool.map(lambda path: add(path, advance), expected))
        except OSError as error:
            raise ToolError(f"Cannot read {error.filename or 'the model'}: {error.strerror}.") from None
        finally:
            stop.set()
    return dict(sorted(hashes.items()))
