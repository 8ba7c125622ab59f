"""The action-prediction cortical learning algorithm of Fujino et al. (doi:10.3233/HIS-230013), reconstructed.

From the paper: a state and an action predictor joined by synapses, missing values replaced by predictions,
training by imitation, ASA and AAD. The wiring, the order of a step and every number are ours.
"""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from jaxchaos.errors import ConfigError
from jaxchaos.models.cla.common import CommonSettings
from jaxchaos.models.cla.predictor import Activity, Knowledge, Predictor, joined, salt_of
from jaxchaos.models.cla.rule import Rule
from jaxchaos.models.cla.selection import count, highest
from jaxchaos.models.cla.synapses import SLOTS
from jaxchaos.task import Bounds, Task
from jaxchaos.types import Agent, Observation, Transition, setting


class Part(NamedTuple):
    """One predictor: what it knows, its active cells, and the columns that it had predicted (not in training)."""

    known: Knowledge
    activity: Activity
    expected: jax.Array


class ACLAState(NamedTuple):
    """`decisions` counts the action values decoded since training, and `unvoted` those with no vote."""

    state: Part
    action: Part
    decisions: jax.Array
    unvoted: jax.Array
    observations: Bounds
    actions: Bounds


class ACLA(Agent, CommonSettings):
    """`asa` and `aad` give the paper's four variants. See `CommonSettings` for the fields of both predictors.

    Attributes:
        state_columns, state_active: The columns for each state value, and how many of them are active.
        state_cells, state_segments: In each column.
        state_synapses, state_activation, state_matching, state_inner_share: See `Rule`.
        action_columns: And so on, for the action predictor. With any inner share it can learn to copy its
            last action and never switch.
    """

    imitates: ClassVar[bool] = True
    state_columns: int = setting(32, static=True, low=2, high=65_536)
    state_active: int = setting(6, static=True, low=1)
    state_cells: int = setting(1, static=True, low=1, high=256)
    state_segments: int = setting(8, static=True, low=1, high=4096)
    state_synapses: int = setting(12, low=1, high=SLOTS)
    state_activation: int = setting(9, low=1, high=SLOTS)
    state_matching: int = setting(9, low=1, high=SLOTS)
    state_inner_share: float = setting(0.75, low=0, high=1)
    action_columns: int = setting(16, static=True, low=2, high=65_536)
    action_active: int = setting(4, static=True, low=1)
    action_cells: int = setting(2, static=True, low=1, high=256)
    action_segments: int = setting(16, static=True, low=1, high=4096)
    action_synapses: int = setting(9, low=1, high=SLOTS)
    action_activation: int = setting(7, low=1, high=SLOTS)
    action_matching: int = setting(7, low=1, high=SLOTS)
    action_inner_share: float = setting(0.0, low=0, high=1)

    def predictors(self, observed: int, actions: int) -> tuple[Predictor, Predictor]:
        """Both share one numbering of cells, the state predictor's first."""
        coder = self.coder(self.state_columns, self.state_active)
        first = Predictor(observed, coder, self.state_cells, self.state_segments, self.punished)
        coder, after = (
            self.coder(self.action_columns, self.action_active),
            (first.columns * first.cells, first.active),
        )
        return first, Predictor(
            actions, coder, self.action_cells, self.action_segments, self.punished, *after
        )

    @property
    def rules(self) -> tuple[Rule, Rule]:
        return (
            self.rule(
                self.state_synapses, self.state_activation, self.state_matching, self.state_inner_share
            ),
            self.rule(
                self.action_synapses, self.action_activation, self.action_matching, self.action_inner_share
            ),
        )

    def check(self, task: Task) -> None:
        super().check(task)
        if not task.observations.finite.all():
            raise ConfigError(
                "acla encodes each value within its bounds, and this environment has an unbounded one"
            )
        predictors = self.predictors(task.observations.size, task.actions.size)
        for name, predictor, other, rule in zip(
            ("state", "action"), predictors, predictors[::-1], self.rules, strict=True
        ):
            winners = predictor.active * (rule.inner_share > 0) + other.active * (rule.inner_share < 1)
            predictor.check(rule, winners, f"agent.{name}_")

    def init(self, key: jax.Array, task: Task) -> ACLAState:
        predictors = self.predictors(task.observations.size, task.actions.size)
        cells = sum(each.columns * each.cells for each in predictors)
        state, action = (
            Part(each.ignorant(cells), each.silent(), jnp.zeros(each.columns, bool)) for each in predictors
        )
        return ACLAState(state, action, jnp.int32(0), jnp.int32(0), task.observations, task.actions)

    def act(
        self, state: ACLAState, observation: Observation, key: jax.Array, training: bool
    ) -> tuple[ACLAState, Any]:
        after, action = self._step(state, observation)
        # In training the step is taken again in `learn`, which knows the action that was executed.
        return state if training else after, action

    def learn(self, state: ACLAState, transition: Transition, key: jax.Array) -> ACLAState:
        return self._step(state, transition.observation, transition, salt_of(key))[0]

    def _step(
        self, state: ACLAState, observation: Observation, lesson: Transition | None = None, salt: Any = 0
    ) -> tuple[ACLAState, jax.Array]:
        (senses, motor), (sense_rule, motor_rule) = self._predictors(state), self.rules
        last_state, last_action = (
            part.activity.cleared(observation.first) for part in (state.state, state.action)
        )

        known, context = state.state.known, joined(last_state, last_action)
        overlaps = senses.overlaps(sense_rule, known, context)
        seen = senses.coder.bucket(state.observations.to_unit(observation.value))
        buckets = jnp.where(observation.present, seen, senses.decode(sense_rule, known, overlaps)[0])
        # A filled-in value teaches its region nothing.
        learning = lesson and observation.present & lesson.live
        known, activity, _ = senses.step(sense_rule, known, context, overlaps, buckets, learning, salt)
        sensed = Part(
            known, activity, state.state.expected if lesson else highest(overlaps) >= sense_rule.activation
        )

        known, context = state.action.known, joined(activity, last_action)
        overlaps = motor.overlaps(motor_rule, known, context, not lesson and self.aad)
        if lesson:
            buckets, learning = (
                motor.coder.bucket(state.actions.to_unit(lesson.action)),
                jnp.full(motor.values, lesson.live),
            )
        else:
            buckets, voted = motor.decode(motor_rule, known, overlaps, self.aad, self.rank)
            state = state._replace(
                decisions=state.decisions + motor.values, unvoted=state.unvoted + count(~voted)
            )
        known, activity, _ = motor.step(
            motor_rule, known, context, overlaps, buckets, learning, ~salt if lesson else 0
        )
        moved = Part(
            known, activity, state.action.expected if lesson else highest(overlaps) >= motor_rule.activation
        )
        return state._replace(state=sensed, action=moved), state.actions.from_unit(motor.coder.unit(buckets))

    def measure(self, state: ACLAState, key: jax.Array) -> dict[str, jax.Array]:
        predictors = self._predictors(state)
        first, second = (each.census(part.known) for each, part in zip(predictors, state[:2], strict=True))
        found = {name: first[name] + second[name] for name in first}
        room = sum(each.columns * each.segments for each in predictors)
        return found | {"occupancy": found["segments"] / room, "no_vote": state.unvoted / state.decisions}

    def inspect(self, state: ACLAState, observation: Observation) -> dict[str, jax.Array]:
        found = {}
        for name, predictor, part in zip(
            ("state", "action"), self._predictors(state), state[:2], strict=True
        ):
            found[f"{name}_active"] = part.activity.cells.reshape(predictor.columns, -1).any(1)
            found[f"{name}_predicted"] = part.expected
        return found

    def _predictors(self, state: ACLAState) -> tuple[Predictor, Predictor]:
        return self.predictors(state.observations.size, state.actions.size)
