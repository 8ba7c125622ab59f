"""The sequence memory with Python sets and loops, as docs/acla.md states it."""

import dataclasses

import numpy as np

from jaxchaos.models.cla.rule import priorities


@dataclasses.dataclass
class Segment:
    synapses: dict = dataclasses.field(default_factory=dict)
    accuracy: float = 0.0
    age: int = 0

    def score(self, outcome):
        self.age = min(self.age + 1, 1000)
        self.accuracy += (outcome - self.accuracy) / self.age

    def prune(self):
        self.synapses = {cell: min(value, 200) for cell, value in self.synapses.items() if value > 0}


class Reference:
    def __init__(self, predictor, rule):
        self.predictor, self.rule, self.evictions = predictor, rule, 0
        self.columns = [[Segment() for _ in range(predictor.segments)] for _ in range(predictor.columns)]

    def strength(self, segment):
        return sum(segment.synapses.values()) if len(segment.synapses) >= self.rule.matching else 0

    def step(self, context, winners, columns, learning, salt):
        rule, size = self.rule, self.predictor.cells
        conn, pot = (
            [
                [
                    sum(cell in context and value >= least for cell, value in each.synapses.items())
                    for each in column
                ]
                for column in self.columns
            ]
            for least in (rule.connected, 1)
        )
        inner = [place < self.predictor.active for place in range(len(winners))]
        eligible = [
            place
            for place, cell in enumerate(winners)
            if cell >= 0 and (rule.inner_share > 0 if inner[place] else rule.inner_share < 1)
        ]
        draws = np.asarray(priorities(np.uint32(salt), len(columns), len(winners))) >> 14
        active, new_winners = set(), []
        for row, column in enumerate(columns):
            predicted, matched = max(conn[column]) >= rule.activation, max(pot[column]) >= rule.matching
            fresh = not predicted and not matched and len(eligible) >= rule.matching
            strengths = [-self.strength(each) for each in self.columns[column]]
            slot = int(
                np.argmax(
                    conn[column] if predicted else pot[column] if matched else strengths if fresh else [0]
                )
            )
            new_winners.append(column * size + slot % size)
            active |= {new_winners[-1]} if predicted else set(range(column * size, (column + 1) * size))
            if not learning or not (predicted or matched or fresh):
                continue
            if fresh:
                self.evictions += strengths[slot] < 0
                self.columns[column][slot] = Segment({}, 1.0, 1)
            segment, wanted = self.columns[column][slot], rule.synapses - (0 if fresh else pot[column][slot])
            for cell in segment.synapses:
                segment.synapses[cell] += rule.increment if cell in context else -rule.decrement
            segment.prune()
            if predicted:
                segment.score(1)
                brake = (
                    rule.growth_weight
                    * min(len(segment.synapses) / rule.synapses, 1)
                    * segment.accuracy**rule.alpha
                )
                wanted = int((1 - brake) * wanted + 1e-4)
            candidates = sorted(
                (place for place in eligible if winners[place] not in segment.synapses),
                key=lambda place: draws[row, place],
            )
            own, other = (
                [each for each in candidates if inner[each]],
                [each for each in candidates if not inner[each]],
            )
            total = max(min(wanted, len(candidates), 32 - len(segment.synapses)), 0)
            from_own = min(len(own), max(int(total * rule.inner_share), total - len(other)))
            segment.synapses |= {
                winners[place]: rule.initial for place in own[:from_own] + other[: total - from_own]
            }
        wrong = [
            each
            for each in range(len(conn))
            if learning and each not in columns and max(conn[each]) >= rule.activation
        ]
        for column in sorted(wrong, key=lambda each: -max(conn[each]))[: self.predictor.punished]:
            segment = self.columns[column][np.argmax(conn[column])]
            for cell in context & set(segment.synapses):
                segment.synapses[cell] -= rule.punishment
            segment.prune()
            segment.score(0)
            deletions = int(rule.deletion_weight * (1 - segment.accuracy**rule.alpha) + 1e-4)
            for cell in sorted(segment.synapses, key=lambda cell: (segment.synapses[cell], cell))[:deletions]:
                del segment.synapses[cell]
        return active, new_winners
