"""Put seqexp's dependencies in .whl/, for a Linux machine that has PyTorch but no network."""

import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

# A machine that is set up for PyTorch has these, and they are large.
PRESENT = re.compile(
    r"torch|triton|nvidia[\w-]*|cuda[\w-]*|numpy|scipy|pandas|matplotlib|numba|llvmlite|h5py"
    r"|pyarrow|scikit[-_]learn"
)
PLATFORMS = [f"manylinux_2_{minor}_x86_64" for minor in range(17, 29)] + ["manylinux2014_x86_64"]
MOST_MIB = 48


def pip(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *arguments], check=True)


def main(folder: Path, python: str) -> None:
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    wanted = [name for name in project["dependencies"] if not present(name)]
    shutil.rmtree(folder, ignore_errors=True)
    # antlr4's runtime, which Hydra needs, comes only as source.
    pip("wheel", "--no-deps", "--wheel-dir", folder, "antlr4-python3-runtime==4.9.*")
    target = [f"--python-version={python}", *(f"--platform={name}" for name in PLATFORMS)]
    pip(
        "download",
        "--dest",
        folder,
        "--find-links",
        folder,
        "--only-binary=:all:",
        *target,
        *wanted,
    )
    for wheel in [wheel for wheel in folder.iterdir() if present(wheel.name.partition("-")[0])]:
        wheel.unlink()
    sizes = {wheel.name: wheel.stat().st_size / 2**20 for wheel in folder.iterdir()}
    print(f"{folder} holds {len(sizes)} wheels, of {sum(sizes.values()):.1f} MiB.")
    if sum(sizes.values()) > MOST_MIB:
        sys.exit(
            f"That is over {MOST_MIB} MiB. The largest is {max(sizes, key=sizes.__getitem__)}."
        )


def present(requirement: str) -> bool:
    return bool(PRESENT.fullmatch(re.split(r"[^\w.-]", requirement.lower())[0]))


if __name__ == "__main__":
    main(Path(__file__).parents[1] / ".whl", sys.argv[1] if sys.argv[1:] else "3.12")
