"""D4RL's locomotion datasets by name, fetched once into a cache."""

import http.client
import os
import re
import shutil
import urllib.request
from pathlib import Path

import h5py
from rich.progress import wrap_file

from leadline.console import messages
from leadline.errors import InputError
from leadline.files import whole_file

HOST = "http://rail.eecs.berkeley.edu/datasets/offline_rl"
NAME = re.compile(r"(halfcheetah|hopper|walker2d|ant)-(random|medium|expert|medium-replay|medium-expert)-v2")
ENVS = {"halfcheetah": "HalfCheetah-v4", "hopper": "Hopper-v4", "walker2d": "Walker2d-v4"}


def fetch(name: str) -> Path:
    """The cached file of a name that matches `NAME`. An interrupted download leaves nothing behind."""
    file_name = name.removesuffix("-v2").replace("-", "_") + "-v2.hdf5"
    path = Path(os.environ.get("LEADLINE_CACHE", "~/.cache/leadline")).expanduser() / file_name
    if path.exists():
        return path
    url = f"{os.environ.get('LEADLINE_D4RL_URL', HOST + '/gym_mujoco_v2').rstrip('/')}/{file_name}"
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with urllib.request.urlopen(url, timeout=60) as response, whole_file(path) as partial:
            size = int(response.headers.get("Content-Length", 0))
            with wrap_file(response, size, description=name, console=messages) as source, partial.open("wb") as file:
                shutil.copyfileobj(source, file)
            h5py.File(partial).close()  # HDF5 records its own length, so this refuses a short file or an error page.
    except (OSError, http.client.HTTPException) as error:
        raise InputError(
            f"It could not be downloaded from {url} ({error}). Try again, set LEADLINE_D4RL_URL to a mirror, "
            "or give the path of a copy."
        ) from error
    return path
