"""A small text game: fetch a key from one room, and open a chest in another. Each of the four moves pays a quarter."""

import string
from typing import Any

import gymnasium

ROOMS = ["attic", "cellar", "garden", "hall", "kitchen", "library", "stable", "tower"]


class Chest(gymnasium.Env[str, str]):
    observation_space = action_space = gymnasium.spaces.Text(200, min_length=0, charset=string.printable)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[str, dict[str, Any]]:
        super().reset(seed=seed)
        self.room, self.key, self.chest = (ROOMS[index] for index in self.np_random.permutation(len(ROOMS))[:3])
        self.has_key = self.is_open = False
        self.paid = 0
        return f"The key is in the {self.key}, and the chest in the {self.chest}.", {}

    def view(self) -> str:
        if self.has_key:
            return "You see the chest." if self.room == self.chest else "You have the key."
        return "You see the key." if self.room == self.key else "No key here."

    def step(self, action: str) -> tuple[str, float, bool, bool, dict[str, Any]]:
        words = [word.strip(string.punctuation) for word in action.lower().split()]
        rooms = [word for word in words if word in ROOMS]
        if words[:1] == ["go"] and len(rooms) == 1:
            self.room = rooms[0]
        elif words[:1] == ["take"] and "key" in words and self.room == self.key:
            self.has_key = True
        elif words[:1] == ["open"] and "chest" in words and self.room == self.chest and self.has_key:
            self.is_open = True
        else:
            return "Nothing happens.", 0.0, False, False, {}
        done = 2 + (self.room == self.chest) + self.is_open if self.has_key else int(self.room == self.key)
        reward, self.paid = max(0, done - self.paid) / 4, max(done, self.paid)
        return "The chest opens." if self.is_open else self.view(), reward, self.is_open, False, {}
