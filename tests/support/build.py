"""The build tree under test."""

import json
import os
import subprocess
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]


class Build:
    def __init__(self, path: Path):
        self.path = path.resolve()
        settings = json.loads((self.path / "tests/settings.json").read_text())
        self.mpi_root = Path(settings["mpi_root"])
        self.bin = self.path / "bin"
        self.test_programs = self.path / "tests/bin"
        self._reports: str = settings["sanitizer_reports"]
        self.sanitized = bool(self._reports)

    def install(self, prefix: Path) -> None:
        subprocess.run(["cmake", "--install", self.path, "--prefix", prefix], check=True,
                       stdout=subprocess.DEVNULL, umask=0o022)

    def take_sanitizer_reports(self, folder: Path = Path("/var/tmp")) -> str:
        """The text of the reports that have appeared in `folder`, which are then removed."""
        text = ""
        for report in folder.glob(os.path.basename(self._reports) + ".*") if self.sanitized else ():
            try:
                text += f"{report.name}:\n{report.read_text(errors='replace')[:20000]}\n"
                report.unlink()
            except FileNotFoundError:
                pass  # another worker took it, and fails its own test
        return text
