"""Between members of a space, in the environment's own types, and the flat rows that the native code takes.

Spaces are the JSON form that a policy file holds. Each function here is built once per space and then called on
every step, so the usual types take the shortest path and loose ones a slower, forgiving one.
"""

import functools
import json
import math
import reprlib
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlsmith import _native

Space = Mapping[str, Any]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]


class Misfit(ValueError):
    """A value does not have the form of its space."""


def parts(space: Space) -> list[tuple[Any, Space]] | None:
    """The keys and spaces within a tuple or dictionary; None for any other space."""
    if space["kind"] == "tuple":
        return list(enumerate(space["items"]))
    return [(key, item) for key, item in space["entries"]] if space["kind"] == "dict" else None


def leaves(space: Space, keys: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Space]]:
    """Each array-like space, with the keys that lead to it, in flat order."""
    inner = parts(space)
    if inner is None and space["kind"] != "unsupported":
        yield keys, space
    for key, item in inner or ():
        yield from leaves(item, (*keys, key))


def shape_of(leaf: Space) -> tuple[int, ...]:
    """A list has a row for each of its places: 1 if it holds an item, and then the item's numbers."""
    if leaf["kind"] == "sequence":
        return leaf["capacity"], 1 + flat_len(leaf["item"])
    return tuple(leaf.get("shape", ()))


def flat_len(space: Space) -> int:
    return sum(math.prod(shape_of(leaf)) for _, leaf in leaves(space))


def _path(root: str, keys: tuple[Any, ...]) -> str:
    return root + "".join(f"[{json.dumps(key, ensure_ascii=False)}]" for key in keys)


def _numbers(value: Any, name: str, shape: tuple[int, ...]) -> Floats:
    try:
        if value is None:
            raise TypeError
        array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value, dtype=np.float64)
    except (TypeError, ValueError):
        what = "a space, not a member of one" if hasattr(value, "contains") else "not an array of numbers"
        raise Misfit(f"{name} is {reprlib.repr(value)}, which is {what}") from None
    if array.size != math.prod(shape):
        raise Misfit(
            f"{name} has {array.size} numbers in shape {array.shape}, but its space has {math.prod(shape)} in {shape}"
        )
    return array.reshape(shape)


def _list_writer(leaf: Space, places: Floats, name: str) -> Callable[[Any], None]:
    if places.ndim > 2:
        writers = [_list_writer(leaf, own, name) for own in places]

        def write_each(lists: Any) -> None:
            for write_one, items in zip(writers, lists, strict=True):
                write_one(items)

        return write_each
    item = leaf["item"]
    is_array = parts(item) is None

    @functools.cache
    def write_item(place: int) -> Callable[[Any], None]:
        return observation_writer(item, places[place, 1:], f"{name}[{place}]")

    def write(items: Any) -> None:
        try:
            if leaf["stacked"] and not is_array:
                items = _unstacked(item, items)
            count = len(items)
        except (KeyError, IndexError, TypeError):
            raise Misfit(f"{name} is {reprlib.repr(items)}, which is not a list of its items") from None
        if count > len(places):
            message = f"{name} has more than {len(places)} items, and the policy sees only that many"
            warnings.warn(message, RuntimeWarning, stacklevel=1)
            count = len(places)
        places[count:] = 0
        places[:count, 0] = 1
        if is_array:
            places[:count, 1:] = _numbers(items[:count], name, (count, places.shape[1] - 1))
        else:
            for place in range(count):
                write_item(place)(items[place])

    return write


def _unstacked(item: Space, stack: Any) -> list[Any]:
    """The items of a `Sequence(stack=True)`, which holds an array for each of an item's parts."""
    inner = parts(item)
    if inner is None:
        return list(stack)
    columns = {key: _unstacked(own, stack[key]) for key, own in inner}
    return [dict(zip(columns, row, strict=False)) for row in zip(*columns.values(), strict=False)]


def observation_writer(space: Space, target: Floats, root: str = "observation") -> Callable[[Any], None]:
    """A function that copies a member of a space into `target`: one row, or a row for each member of a batch."""
    views, lists, start = [], {}, 0
    for keys, leaf in leaves(space):
        size, shape = math.prod(shape_of(leaf)), (*target.shape[:-1], *shape_of(leaf))
        views.append((keys, target[..., start : start + size].reshape(shape), shape))
        if leaf["kind"] == "sequence":
            lists[keys] = _list_writer(leaf, views[-1][1], _path(root, keys))
        start += size

    def write(observation: Any) -> None:
        for keys, view, shape in views:
            value = observation
            try:
                for key in keys:
                    value = value[key]
            except (KeyError, IndexError, TypeError):
                raise Misfit(f"{_path(root, keys)} is missing from {reprlib.repr(observation)}") from None
            if lists and keys in lists:
                lists[keys](value)
            elif (type(value) is np.ndarray and value.shape == shape) or (type(value) is int and not shape):
                view[...] = value
            else:
                view[...] = _numbers(value, _path(root, keys), shape)

    return write


def _read_list(leaf: Space, places: Floats) -> Any:
    items = places[places[:, 0] > 0, 1:]
    if leaf["stacked"]:
        return action_reader(leaf["item"], items)()
    return tuple(action_reader(leaf["item"], row)() for row in items)


def action_reader(space: Space, source: Floats) -> Callable[[], Any]:
    """A function that makes a new member of a space from `source`: one row, or a row for each member of a batch."""
    inner = parts(space)
    if space["kind"] == "unsupported":
        return lambda: None
    if space["kind"] == "sequence":
        return functools.partial(_read_list, space, source.reshape(shape_of(space)))
    if inner is None:
        dtype, view = np.dtype(space.get("dtype", "int8")), source.reshape((*source.shape[:-1], *shape_of(space)))
        if space["kind"] == "discrete" and source.ndim == 1:
            scalar = dtype.type
            return lambda: scalar(source.item())
        return lambda: view.astype(dtype)
    readers, start = {}, 0
    for key, item in inner:
        readers[key] = action_reader(item, source[..., start : start + flat_len(item)])
        start += flat_len(item)
    if space["kind"] == "tuple":
        return lambda: tuple(read() for read in readers.values())
    return lambda: {key: read() for key, read in readers.items()}


def blank(space: Space) -> Any:
    """The member of a space that is nearest to zero."""
    row = [np.zeros(0)]
    for _, leaf in leaves(space):
        values = np.zeros(math.prod(shape_of(leaf))) + leaf.get("start", leaf.get("starts", 0))
        # A missing bound is None, which becomes NaN and is passed over.
        low, high = (np.array(leaf.get(side), np.float64) for side in ("low", "high"))
        row.append(np.fmin(np.fmax(values, low), high))
    return action_reader(space, np.concatenate(row))()


def mask_len(space: Space) -> int:
    """One entry for each value of each discrete part of an action."""
    return _native.check_space(json.dumps(space), "action") if flat_len(space) else 0


def _flat_mask(mask: Any) -> Flags:
    if isinstance(mask, tuple | list) and any(np.ndim(part) for part in mask if not isinstance(part, tuple | list)):
        return np.concatenate([_flat_mask(part) for part in mask])
    try:
        return np.asarray(mask, dtype=np.bool_).ravel()
    except ValueError:
        return np.concatenate([_flat_mask(part) for part in mask])


def mask_writer(space: Space, target: Flags) -> Callable[[Any], None]:
    """A function that copies a mask into the row `target`.

    It takes one flat list, as sb3-contrib has it, or the nested form of Gymnasium's `sample`. None allows everything.
    """
    writers, start = {}, 0
    for key, item in parts(space) or ():
        if size := mask_len(item):
            writers[key] = mask_writer(item, target[start : start + size])
            start += size
    part_count = len(parts(space) or ())

    def write(mask: Any) -> None:
        if type(mask) is np.ndarray and mask.shape == target.shape and mask.dtype != object:
            target[:] = mask
        elif mask is None or not target.size:
            target[:] = True
        elif isinstance(mask, Mapping) and writers:
            for key, write_part in writers.items():
                write_part(mask.get(key))
        elif space["kind"] == "tuple" and len(mask) == part_count and not np.isscalar(mask[0]):
            for key, write_part in writers.items():
                write_part(mask[key])
        elif (flat := _flat_mask(mask)).size == target.size:
            target[:] = flat
        elif space["kind"] == "multi_binary" and 2 * flat.size == target.size:
            # In Gymnasium's form, 0 and 1 force that value and 2 leaves it free.
            forced = np.asarray(mask).ravel()
            target[0::2], target[1::2] = forced != 1, forced != 0
        else:
            raise Misfit(f"the action mask has {flat.size} entries, but the action space has {target.size} choices")

    return write
