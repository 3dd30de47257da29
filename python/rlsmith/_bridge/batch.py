"""What every batch has: the arrays that it shares with the native code, and the reading of rewards and metrics."""

import math
import reprlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from rlsmith import _codec
from rlsmith._bridge import faults
from rlsmith._bridge.spaces import LIST_CAPACITY, Spaces
from rlsmith._bridge.tallies import Tallies
from rlsmith.errors import EnvError, Error

REWARD, TERMINATED, TRUNCATED, METRIC = range(4)
MAX_INFO_KEYS = 50
# The numbers of a turn before its state.
TURN_HEAD = 3


class Indexing(NamedTuple):
    """The action is the place of an item in the list that these keys lead to."""

    keys: tuple[Any, ...]
    # Whether the action space changes with the list's length.
    resizes: bool


class Plain(NamedTuple):
    # Each instance's method.
    steps: list[Callable[[Any], Any]]
    # It counts the turn too.
    read_actions: Callable[[], Any]
    shape: tuple[int, ...]
    may_hide_mask: bool


class GameSurvey(NamedTuple):
    sides: list[int]
    is_masked: bool
    state_len: int


@dataclass
class Context:
    """What the batches of one source have in common."""

    metric: str | None
    # The entries of info that the task names.
    wanted: list[str]
    beat: Callable[[], None]
    reads_observed_mask: bool = True
    notes: set[str] = field(default_factory=set)
    info_keys: set[str] = field(default_factory=set)
    leaves_lists_out: bool = False
    # What the first instance was found to be, once one has been looked at.
    game: GameSurvey | None = None
    indexing: list[Indexing | None] = field(default_factory=list)

    def list_capacity(self, env: Any) -> int:
        return 0 if self.leaves_lists_out else positive_count(env, "max_items") or LIST_CAPACITY

    def look_up(self, info: Any, name: str) -> float:
        """The entry, which may lie in nested dictionaries.

        NaN stands for no value, so a NaN that the environment reports is passed on as the infinity it is refused as.
        """
        if type(info) is dict and name in info:
            value = info[name]
        else:
            if isinstance(info, Mapping) and len(self.info_keys) < MAX_INFO_KEYS:
                self.info_keys.update(map(str, info))
            value = info
            for key in [name] if isinstance(info, Mapping) and name in info else name.split("."):
                value = value.get(key) if isinstance(value, Mapping) else None
        if value is None:
            return math.nan
        self.info_keys.add(name)
        number = value if type(value) is float else one_number(value, f"info.{name}")
        return math.inf if math.isnan(number) else number

    def write_wanted(self, info: Any, row: Any) -> None:
        for at, name in enumerate(self.wanted):
            row[at] = self.look_up(info, name)


def through_wrappers(env: Any, name: str) -> Any:
    """The layer of wrappers that has the attribute, or None."""
    for _ in range(100):
        if env is None or hasattr(env, name):
            return env
        env = getattr(env, "env", None)
    return None


def positive_count(env: Any, name: str) -> int | None:
    count = getattr(through_wrappers(env, name), name, None)
    return int(count) if isinstance(count, int | np.integer) and count > 0 else None


def one_number(value: Any, name: str) -> float:
    try:
        return float(np.asarray(value).item() if isinstance(value, list | tuple | np.ndarray) else value)
    except (TypeError, ValueError):
        hint = ". With several agents, list them in `possible_agents`, with `observation_spaces` and `action_spaces`"
        problem = f"{name} is {reprlib.repr(value)}, not one number"
        raise _codec.Misfit(problem + hint * (isinstance(value, Mapping) and name == "the reward")) from None


class Batch:
    def __init__(self, spaces: Spaces, size: int, masked: bool, context: Context) -> None:
        self.size = size
        self.spaces_json = spaces.to_json(masked)
        self.actions = np.zeros((size, _codec.flat_len(spaces.action)))
        self.observations = np.zeros((size, _codec.flat_len(spaces.observation)))
        self.outcomes = np.full((size, 4), math.nan)
        self.masks = np.ones((size, spaces.choices if masked else 0), np.bool_)
        self.infos = np.full((size, len(context.wanted)), math.nan)
        self.turns = np.zeros((size, TURN_HEAD + spaces.agents["state_len"] if spaces.agents else 0))
        # The native code sets this, if turns should hold the global state.
        self.shows_state = False
        # The instances whose step or reset has just failed, and why. The native code empties it.
        self.faults: list[tuple[int, str]] = []
        self.tallies: list[Tallies] = []
        self.is_broken = False
        self.distinct_episodes: int | None = None
        # The source sets this, to take the instances back.
        self.release: Callable[[], None] = lambda: None

    def vary(self, index: int, args: str, options: str, may_build: bool) -> bool:
        """Readies an instance for a variation. False if that takes building one, and it may not."""
        raise EnvError(
            "variations are set for one episode at a time, which a vector environment has no way to do; "
            "name a single environment"
        )

    def goal_rewards(self, achieved: _codec.Floats, desired: _codec.Floats) -> list[float] | None:
        """What each pair of goals would pay. None if the environment cannot say."""
        return None

    def plain(self) -> Plain | None:
        """What the native code needs in order to take plain steps itself."""
        return None

    def tally_info(self) -> None:
        self.tallies = [Tallies() for _ in range(self.size)]

    def info_tallies(self, index: int) -> list[tuple[Any, ...]]:
        return self.tallies[index].rows() if self.tallies else []

    def contain(self, error: BaseException, when: str, indices: Iterable[int]) -> None:
        """What the simulator raised costs these instances their episode. A broken interface ends the work."""
        if not isinstance(error, Exception) or isinstance(error, Error | _codec.Misfit):
            raise self.fault(error, when) from error.__cause__
        faults.mark(error, when)
        message = faults.explain(error)
        self.faults.extend((index, message) for index in indices)

    def fault(self, error: BaseException, when: str) -> BaseException:
        """What to raise for an error in a step or reset. The instances are not trusted again."""
        self.is_broken = True
        if isinstance(error, _codec.Misfit):
            return EnvError(f"{when}, {error}; make what it returns agree with its declared spaces")
        faults.mark(error, when)
        return error
