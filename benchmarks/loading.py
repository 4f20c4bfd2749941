"""Time `leadline inspect`, process start included, on HDF5 and CSV files of HalfCheetah's shapes."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb
import h5py
import numpy as np
from timing import random_arrays


def write(folder: Path, rows: int) -> dict[str, list[str]]:
    """The arguments that read each file."""
    arrays = random_arrays(rows)
    with h5py.File(folder / "data.hdf5", "w") as file:
        file.update(arrays | {"next_observations": np.roll(arrays["observations"], -1, 0)})
    seen, done = (
        {f"{key[0]}{i}": x.copy() for i, x in enumerate(arrays[key].T)} for key in ("observations", "actions")
    )
    connection = duckdb.connect()
    connection.register("log", seen | done | {"r": arrays["rewards"], "episode": np.arange(rows) // 1000})
    connection.sql("FROM log").write_csv(str(folder / "data.csv"))
    columns = ["--observations", *seen, "--actions", *done, "--reward", "r", "--episode", "episode"]
    return {"HDF5": [str(folder / "data.hdf5")], "CSV": [str(folder / "data.csv"), *columns]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 10_000_000])
    for rows in parser.parse_args().rows:
        with tempfile.TemporaryDirectory() as folder:
            for kind, arguments in write(Path(folder), rows).items():
                began = time.perf_counter()
                subprocess.run(
                    [sys.executable, "-m", "leadline", "inspect", *arguments], check=True, capture_output=True
                )
                print(f"{kind}, {rows:,} rows: {time.perf_counter() - began:.1f} s", flush=True)


if __name__ == "__main__":
    main()
