"""The settings that ACLA and the time-series predictor have in common."""

from typing import Any

from flax import struct

from jaxchaos.models.cla.coding import Coder
from jaxchaos.models.cla.rule import MAX_PERMANENCE, Rule
from jaxchaos.types import setting


class CommonSettings(struct.PyTreeNode):
    """Permanences are in units of 0.005.

    Attributes:
        asa: Whether to use adaptive synapse adjustment, with `alpha` and the two weights.
        aad: Whether to decode from the `rank` best segments of a region, in place of the active ones.
        pooler: Whether a learning spatial pooler, over `pooler_scale` times as many bits, picks the columns.
        punished: The most wrong predictions that a predictor punishes in a step.
    """

    asa: bool = setting(True)
    aad: bool = setting(True)
    alpha: float = setting(1.0, low=0)
    growth_weight: float = setting(1.0, low=0, high=1)
    deletion_weight: float = setting(2.0, low=0, high=32)
    rank: int = setting(4, low=1)
    pooler: bool = setting(False, static=True)
    pooler_scale: int = setting(2, static=True, low=1, high=16)
    punished: int = setting(8, static=True, low=1, high=1024)
    initial: int = setting(42, low=1, high=MAX_PERMANENCE)
    connected: int = setting(60, low=1, high=MAX_PERMANENCE)
    increment: int = setting(20, low=0, high=MAX_PERMANENCE)
    decrement: int = setting(10, low=0, high=MAX_PERMANENCE)
    punishment: int = setting(2, low=0, high=MAX_PERMANENCE)

    def coder(self, columns: int, active: int) -> Coder:
        return Coder(columns, active, self.pooler_scale if self.pooler else 0)

    def rule(self, synapses: Any, activation: Any, matching: Any, inner_share: Any) -> Rule:
        permanences = self.initial, self.connected, self.increment, self.decrement, self.punishment
        weights = self.asa * self.growth_weight, self.asa * self.deletion_weight
        return Rule(synapses, activation, matching, inner_share, *permanences, self.alpha, *weights)
