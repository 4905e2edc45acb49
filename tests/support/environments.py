"""Fresh virtual environments, outside the checkout."""

import os
import subprocess
import sys


def run(*command, cwd=None):
    """The command's stdout. Fails with its output if it fails."""
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, env=variables, capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Environment:
    def __init__(self, folder):
        self.folder = folder
        run(sys.executable, "-m", "venv", "--without-pip", folder)

    def pip(self, *arguments):
        return run(sys.executable, "-m", "pip", "--python", self.folder / "bin/python", *arguments)

    def install(self, *arguments):
        self.pip("install", "--no-compile", *arguments)

    def packages(self):
        lines = self.pip("list", "--format=freeze").lower().splitlines()
        return dict(line.split("==") for line in lines)

    def run(self, program, *arguments):
        return run(self.folder / "bin" / program, *arguments, cwd=self.folder)


def build_wheel(project, folder):
    run(sys.executable, "-m", "build", "--wheel", "--outdir", folder, project)
    (wheel,) = folder.glob("*.whl")
    return wheel
