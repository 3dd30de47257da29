"""One ordinary environment, in Gymnasium's interface or the old gym's."""

import inspect
import traceback
from collections.abc import Callable, Mapping
from typing import Any

from rlsmith import _codec
from rlsmith._bridge.batch import Context, positive_count, through_wrappers
from rlsmith._bridge.lists import find_indexing
from rlsmith._bridge.spaces import Spaces
from rlsmith.errors import EnvError

# The first of the training seeds, for the reset that shows whether there is a mask.
FIRST_LOOK_SEED = 1_000_000_000


def close(env: Any) -> None:
    try:
        getattr(env, "close", lambda: None)()
    except Exception:
        # The others must still be closed; the log keeps the cause.
        traceback.print_exc()


def _takes_seed(env: Any) -> bool:
    """A wrapper passes on whatever it is given, so the innermost environment has its say too."""
    for layer in (env, getattr(env, "unwrapped", env)):
        try:
            parameters = inspect.signature(layer.reset).parameters.values()
        except (TypeError, ValueError):
            continue
        if not any(each.name == "seed" or each.kind is each.VAR_KEYWORD for each in parameters):
            return False
    return True


class Instance:
    """One environment, with its habits worked out."""

    def __init__(self, env: Any, context: Context, build: Callable[[], Any]) -> None:
        self.context = context
        self.build = build
        self.spaces = Spaces.of(env, capacity=context.list_capacity(env))
        self._take(env)
        if not context.indexing:
            # An isolated environment has been looked at in its own process.
            is_known = hasattr(env, "found_indexing") or self.mask_owner is not None or self.spaces.agents
            context.indexing.append(
                getattr(env, "found_indexing", None) if is_known else find_indexing(self, FIRST_LOOK_SEED)
            )
        self.indexing = None if context.leaves_lists_out else context.indexing[0]
        if self.indexing:
            self.spaces = self.spaces.indexed(*self.indexing)
        # Whether it gives a mask beside its observation. None until a reset has shown that.
        self.masked: bool | None = True if self.mask_owner is not None else None if self.spaces.choices else False

    def _take(self, env: Any) -> None:
        self.env = env
        self.takes_seed = _takes_seed(env)
        self.mask_owner = through_wrappers(env, "action_masks") if self.spaces.choices else None
        self.is_mid_episode = False

    def reset(self, seed: int, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        """One that refuses a reset in the middle of an episode, or after a failure, is built anew."""
        was_mid_episode = self.is_mid_episode
        self.is_mid_episode = True
        try:
            return self._reset(seed, options)
        except Exception:
            if not was_mid_episode:
                raise
        close(self.env)
        self._take(self.build())
        self.is_mid_episode = True
        return self._reset(seed, options)

    def _reset(self, seed: int, options: dict[str, Any] | None) -> tuple[Any, Any]:
        if options:
            start = self.env.reset(seed=seed, options=options)
        elif self.takes_seed:
            start = self.env.reset(seed=seed)
        else:
            if callable(getattr(self.env, "seed", None)):
                self.env.seed(seed)
            start = self.env.reset()
        if self._has_info(start):
            return start[0], start[1]
        return start, None

    def _has_info(self, start: Any) -> bool:
        if not (isinstance(start, tuple | list) and len(start) == 2 and isinstance(start[1], Mapping | None)):
            return False
        # A bare observation of Tuple(anything, Dict) looks the same from outside.
        items = self.spaces.observation.get("items", ())
        if len(items) != 2 or items[1]["kind"] != "dict":
            return True
        return set(start[1] or ()) != {key for key, _ in items[1]["entries"]}

    def mask(self, info: Any) -> Any:
        if self.mask_owner is None:
            return info.get("action_mask") if info else None
        mask = self.mask_owner.action_masks
        return mask() if callable(mask) else mask

    def step_limit(self) -> int | None:
        return positive_count(self.env, "_max_episode_steps")

    def refuse_changed_actions(self) -> None:
        now = Spaces.of(self.env)
        if now.action == self.spaces.action or (self.indexing and self.indexing.resizes):
            return
        if now.choices != self.spaces.choices or _codec.flat_len(now.action) != _codec.flat_len(self.spaces.action):
            raise EnvError(
                "the action space changes as the environment is played, and a policy needs a fixed one. Declare the "
                "largest, and say which actions are legal with a mask, from a method `action_masks`"
            )
        self.context.notes.add(
            "the action space's bounds change as the environment is played, and the policy keeps to the first ones; "
            "declare the widest, and clip the action in `step`"
        )
