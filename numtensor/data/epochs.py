"""Where a pipeline's randomness comes from: a seed for each random step, and the number of the pass."""

import sys
from typing import Any, NamedTuple

from numtensor.ops.random import key_of, next_key
from numtensor.tensor.arguments import whole_number


class Chance:
    """The random state of one step. All that is built on the step shares it, so two views see one order."""

    def __init__(self, seed: Any = None, each_pass: bool = True) -> None:
        self.given_seed = None if seed is None else whole_number("seed", seed)
        self.seed = next_key() if self.given_seed is None else self.given_seed
        self.each_pass = each_pass
        self.passes = 0


class Epoch(NamedTuple):
    """One pass: the seed and pass number of each random step, and the turn of each enclosing repetition."""

    passes: dict[Chance, tuple[int, int]]
    turns: tuple[int, ...] = ()

    @staticmethod
    def upcoming(chances: list[Chance]) -> Epoch:
        return Epoch({chance: (chance.seed, chance.passes + 1) for chance in chances}, _loader_turn())

    def begin(self) -> Epoch:
        """Count this pass, so that the next differs."""
        for chance, (seed, number) in self.passes.items():
            chance.seed, chance.passes = seed, number
        return self

    def first(self) -> Epoch:
        """The first pass. A cache always fills from it, so that an unfinished pass agrees with the kept one."""
        return Epoch({chance: (seed, 1) for chance, (seed, _) in self.passes.items()})

    def within(self, turn: int) -> Epoch:
        return Epoch(self.passes, (*self.turns, turn))

    def when(self, chance: Chance) -> tuple[int, ...]:
        """Tells this pass from others. The first turn of a repetition is the pass itself."""
        turns = self.turns
        while turns and not turns[-1]:
            turns = turns[:-1]
        return (self.passes.get(chance, (0, 1))[1], *turns) if chance.each_pass else ()

    def key(self, chance: Chance) -> int:
        return key_of(self.passes.get(chance, (chance.seed,))[0], *self.when(chance))


def _loader_turn() -> tuple[int, ...]:
    """A PyTorch worker gets a new copy of the dataset for each epoch, so its own count of passes never advances.

    The loader's seed does, and all its workers share it.
    """
    loaders = sys.modules.get("torch.utils.data")
    worker = None if loaders is None else loaders.get_worker_info()
    return () if worker is None else (worker.seed - worker.id,)
