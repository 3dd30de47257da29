"""Copies of an instance, with whatever its owner changed after building it."""

import copy
import functools
import io
import pickle
from collections.abc import Callable
from typing import Any

from rlsmith.errors import InputError

COMPARED_STEPS = 30
COMPARED_SEED = 1_000_000_000


def make(spec: Any, **arguments: Any) -> Any:
    import gymnasium

    return gymnasium.make(spec, **{"disable_env_checker": True, **arguments})


def _load(pickled: bytes, **arguments: Any) -> Any:
    if arguments:
        raise InputError("an instance takes no arguments; pass its class or a factory with them")
    return pickle.loads(pickled)


def _construct(kind: type, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return kind(*args, **kwargs)


def _set_attributes(env: Any, attributes: dict[str, Any]) -> None:
    vars(env).update(attributes)


def _pickle(env: Any) -> tuple[bytes, bool]:
    """Also says whether anything was left out.

    Gymnasium's EzPickle keeps only the constructor's arguments, so each attribute that can travel is sent after them.
    """
    import cloudpickle

    left_out = []

    def can_travel(name: str, value: Any) -> bool:
        try:
            cloudpickle.dumps(value)
        except Exception:
            left_out.append(name)
            return False
        return True

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, thing: Any) -> Any:
            own = {} if isinstance(thing, type) else getattr(thing, "__dict__", {})
            if "_ezpickle_args" not in own:
                return super().reducer_override(thing)
            attributes = {name: value for name, value in own.items() if can_travel(name, value)}
            arguments = type(thing), own["_ezpickle_args"], own["_ezpickle_kwargs"]
            return _construct, arguments, attributes, None, None, _set_attributes

    file = io.BytesIO()
    Pickler(file).dump(env)
    return file.getvalue(), bool(left_out)


def _opening(env: Any, actions: list[Any]) -> str:
    seen = [copy.deepcopy(env.reset(seed=COMPARED_SEED)[0])]
    for action in actions:
        observation, reward, *ends, _ = env.step(copy.deepcopy(action))
        seen.append(copy.deepcopy((observation, reward)))
        if any(ends[-2:]):
            break
    return repr(seen)


def _behaves_alike(env: Any, factory: Callable[..., Any]) -> bool:
    """False only if a few steps show a difference. Without a seed that repeats its episode, they cannot."""
    try:
        actions = [env.action_space.sample() for _ in range(COMPARED_STEPS)]
        own = _opening(env, actions)
        other = factory()
        try:
            return _opening(other, actions) == own or _opening(env, actions) != own
        finally:
            other.close()
    except Exception:
        # The check says what is wrong with it.
        return True


def factory_of_instance(env: Any) -> Callable[..., Any]:
    name = type(getattr(env, "unwrapped", env)).__name__
    factory: Callable[..., Any]
    try:
        pickled, is_partial = _pickle(env)
        factory = functools.partial(_load, pickled)
    except Exception as error:
        if getattr(env, "spec", None) is None or hasattr(env, "num_envs"):
            raise InputError(
                f"this {name} cannot be copied ({error}) and has no spec to rebuild it from; "
                "pass its class, or a function that builds one"
            ) from error
        factory, is_partial = functools.partial(make, env.spec), True
    if is_partial and not _behaves_alike(env, factory):
        raise InputError(
            f"this {name} was changed in a way that cannot be copied, so workers would train on another task; "
            "pass a function that builds it and makes the changes"
        )
    return factory
