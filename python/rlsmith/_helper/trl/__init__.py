"""The TRL backend's process: one model with an adapter on it, which replies, trains and exports as it is asked."""

import importlib.util
import os
from typing import Any

from rlsmith._helper import Code
from rlsmith._helper.trl import gpus
from rlsmith.errors import InputError


class Helper:
    description = None

    def __init__(self, subject: dict[str, Any], _: Code) -> None:
        if missing := [name for name in ("torch", "trl", "peft") if not importlib.util.find_spec(name)]:
            raise InputError(f"{missing[0]} is not installed; install the extra, with `pip install 'rlsmith[trl]'`")
        self.subject = subject
        self.claim = None if subject["has_all_gpus"] else gpus.claim()
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        self.model: Any = None
        self.training: Any = None

    def answer(self, question: dict[str, Any]) -> Any:
        # Not at the top: PyTorch must find the GPU that was claimed.
        import torch

        from rlsmith._helper.trl.model import Model
        from rlsmith._helper.trl.training import Training

        self.model = self.model or Model(*(self.subject[key] for key in ("model", "commit", "chat", "processor")))
        action = question.pop("do")
        if threads := question.pop("threads", None):
            torch.set_num_threads(threads)
        if action in ("go_on", "save"):
            return getattr(self.training, action)(**question)
        if self.training:
            self.training.end()
            self.training = None
        if action == "begin":
            self.training = Training(self.model, **question)
            return None
        return getattr(self.model, action)(**question)
