"""Environments that are watched: live in their own window, or recorded as a video."""

import os
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.error import DependencyNotInstalled

from rlsmith._bridge.vector import is_vector
from rlsmith.errors import EnvError, InputError

ENCODINGS = {".mp4": ("libx264", "yuv420p"), ".webm": ("libvpx-vp9", "yuv420p"), ".gif": ("gif", "pal8")}
PALETTE = ["-filter_complex", "split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1"]


class Video:
    """Written under another name, and renamed once it is whole."""

    def __init__(self, path: Path) -> None:
        if path.suffix.lower() not in ENCODINGS:
            raise InputError(f"the format of {path.name} is not known; end its name with {', '.join(ENCODINGS)}")
        if not os.access(path.parent, os.W_OK) or path.is_dir():
            raise InputError(f"cannot write {path}; choose a file in a folder that exists")
        try:
            import imageio_ffmpeg
        except ImportError:
            raise InputError("--video needs an encoder; install it with `pip install imageio-ffmpeg`") from None
        self.path, self.partial = path, path.with_name(f".partial-{path.name}")
        self.open_encoder: Callable[..., Generator[None, Any, None]] = imageio_ffmpeg.write_frames
        self.encoder: Generator[None, Any, None] | None = None
        self.shape: tuple[int, ...] = ()

    def add(self, picture: Any, fps: float) -> None:
        frame = np.asarray(picture)
        if frame.ndim != 3 or frame.shape[2] not in (3, 4) or (self.encoder and frame.shape != self.shape):
            raise EnvError("`render` gave no picture, or one of a new size; return an array of height x width x 3")
        if self.encoder is None:
            codec, pixels = ENCODINGS[self.path.suffix.lower()]
            options = {"codec": codec, "pix_fmt_out": pixels, "fps": fps, "macro_block_size": 2}
            if codec == "gif":
                options |= {"output_params": PALETTE, "macro_block_size": 1, "quality": None}
            self.encoder, self.shape = self.open_encoder(self.partial, frame.shape[1::-1], **options), frame.shape
            self.encoder.send(None)
        self.encoder.send(np.ascontiguousarray(frame[..., :3], np.uint8))

    def finish(self, keep: bool) -> None:
        if self.encoder is not None:
            self.encoder.close()
            self.encoder = None
            self.partial.replace(self.path) if keep else self.partial.unlink(missing_ok=True)


class Recorded:
    """Adds a frame after every reset and step."""

    def __init__(self, env: Any, video: Video) -> None:
        self.env, self.video = env, video
        self.fps = getattr(env, "metadata", {}).get("render_fps") or 30
        self.is_new = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name)

    def reset(self, **arguments: Any) -> Any:
        # The picture waits for the first step, so that a reset that only looks for a mask leaves none.
        self.is_new = True
        return self.env.reset(**arguments)

    def step(self, action: Any) -> Any:
        if self.is_new:
            self.is_new = False
            self._add_frame()
        result = self.env.step(action)
        self._add_frame()
        return result

    def _add_frame(self) -> None:
        try:
            picture = self.env.render()
        except DependencyNotInstalled as error:
            raise InputError(f"the environment cannot render: {error}") from None
        self.video.add(picture, self.fps)


class Viewer:
    """Builds environments so that they show themselves. `showing` is "live" or {"video": path}."""

    def __init__(self, showing: Any) -> None:
        self.video = None if showing == "live" else Video(Path(showing["video"]))
        self.mode = "rgb_array" if self.video else "human"

    def build(self, factory: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        cannot = f"the environment cannot render in the mode {self.mode!r}; it must take and offer that `render_mode`"
        try:
            env = factory(**arguments | {"render_mode": self.mode})
        except TypeError as error:
            if "render_mode" not in str(error) and "takes no arguments" not in str(error):
                raise
            raise EnvError(cannot) from None
        if is_vector(env):
            raise EnvError("a vector environment cannot be shown; name a single one with --env")
        # Gymnasium's base class declares no modes, and many environments that do render leave that as it is.
        modes = getattr(env, "metadata", {}).get("render_modes") or [getattr(env, "render_mode", None)]
        if self.mode not in modes:
            raise EnvError(cannot)
        return Recorded(env, self.video) if self.video else env

    def finish(self, keep: bool) -> None:
        if self.video:
            self.video.finish(keep)
