"""Builds the wheel for `pip install`. maturin packs a module or a program, and this adds the second."""

import json
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import maturin
from maturin import get_requires_for_build_wheel

__all__ = ["build_wheel", "get_requires_for_build_wheel"]

SCRIPTS = Path(__file__).parent / "data" / "scripts"


def build_wheel(
    wheel_directory: str,
    config_settings: Mapping[str, Any] | None = None,
    metadata_directory: str | None = None,
) -> str:
    build = ["cargo", "build", "--locked", "--release", "--package=dblock-cli", "--bin=dblock"]
    build.append("--message-format=json-render-diagnostics")
    messages = subprocess.run(build, check=True, stdout=subprocess.PIPE).stdout.splitlines()
    (command,) = filter(None, (json.loads(line).get("executable") for line in messages))
    SCRIPTS.mkdir(parents=True, exist_ok=True)
    shutil.copy(command, SCRIPTS)
    name: str = maturin.build_wheel(wheel_directory, config_settings, metadata_directory)
    return name
