"""Install micromamba into a directory, for machines that have no conda. The Makefile calls this."""

import asyncio
import sys

from rattler import VirtualPackage, install, solve


async def main(prefix: str) -> None:
    packages = await solve(
        ["conda-forge"], ["micromamba"], virtual_packages=VirtualPackage.detect()
    )
    await install(packages, prefix)


asyncio.run(main(sys.argv[1]))
