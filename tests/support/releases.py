"""The source of an earlier release, from this repository's history."""

import io
import subprocess
import tarfile

from tests.support.tools import ROOT

RELEASED = "c4d0129"


def unpack_commit(commit, folder):
    """Raises LookupError where the history lacks the commit, as a shallow clone's does."""
    done = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
    if done.returncode:
        raise LookupError(f"git has no commit {commit} here: {done.stderr.decode().strip()}")
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as archive:
        archive.extractall(folder, filter="data")
    return folder
