"""A Minari dataset as the arrays that the native code reads."""

import io
from pathlib import Path
from typing import Any

import numpy as np

from rlsmith import _codec
from rlsmith._bridge.spaces import Spaces
from rlsmith.errors import InputError


def _flat(space: _codec.Space, members: Any, count: int) -> _codec.Floats:
    rows = np.zeros((count, _codec.flat_len(space)))
    _codec.observation_writer(space, rows)(members)
    return rows


def as_npz(folder: Path) -> bytes:
    data = next((own for own in (folder / "data", folder) if (own / "metadata.json").is_file()), None)
    if data is None:
        raise InputError("it is a folder without Minari's data/metadata.json; give a dataset's folder, or one file")
    try:
        import minari
    except ImportError:
        raise InputError("reading it needs Minari; install that with `pip install 'rlsmith[minari]'`") from None
    dataset = minari.MinariDataset(data)
    spaces = Spaces.of(dataset)
    columns: dict[str, list[Any]] = {}
    for episode, about in zip(dataset, dataset.storage.get_episode_metadata(dataset.episode_indices), strict=True):
        count = len(episode.rewards)
        observations = _flat(spaces.observation, episode.observations, count + 1)
        own = {
            "observations": observations[:-1],
            "next_observations": observations[1:],
            "actions": _flat(spaces.action, episode.actions, count),
            "rewards": episode.rewards,
            "terminals": episode.terminations,
            "timeouts": np.arange(count) == count - 1,
            "seeds": np.full(count, float(np.nan if about.get("seed") is None else about["seed"])),
        }
        for name, values in own.items():
            columns.setdefault(name, []).append(values)
    arrays: dict[str, Any] = {name: np.concatenate(parts) for name, parts in columns.items()}
    file = io.BytesIO()
    np.savez(file, rlsmith_spaces=np.frombuffer(spaces.to_json(False).encode(), np.uint8), **arrays)
    return file.getvalue()
