"""Creates a conda environment with py-rattler, for machines that have no conda program."""

import asyncio
import sys
from pathlib import Path

import rattler
import yaml


async def create(environment_file: Path, prefix: Path) -> None:
    declared = yaml.safe_load(environment_file.read_text())
    records = await rattler.solve(
        declared["channels"],
        [rattler.MatchSpec(spec, strict=False) for spec in declared["dependencies"]],
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, target_prefix=prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(create(Path(sys.argv[1]), Path(sys.argv[2])))
