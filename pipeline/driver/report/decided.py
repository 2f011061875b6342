"""A decision together with the results and races that it is about: what every output is made from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pipeline.core.results.interval import Interval
from pipeline.core.results.race import Race
from pipeline.core.results.result import Result
from pipeline.driver.analysis.machines import machine_names
from pipeline.driver.analysis.standings import races_of
from pipeline.driver.decision.record import Decision, Judgement, MachineDecision, Status
from pipeline.driver.report.answer import answer
from pipeline.driver.report.cost import cost_per_million
from pipeline.driver.report.names import brief
from pipeline.driver.report.sentences import TOO_BUSY, why_words

# This is the value of the tag that marks the job to ship.
WINNER = "★"
# A decision adds these facts to a result.
DECISION_TAGS = ("machine", "raced", "winner", "decision", "decision.reason", "search.stage", "search.dropped")


@dataclass(frozen=True)
class Row:
    """One configuration on one machine, with the job that stands for it."""

    job: Judgement
    result: Result
    machine: str
    is_under_load: bool

    @property
    def label(self) -> str:
        """The job's name as tables and charts show it."""
        return brief(self.job.name)

    @property
    def is_measured(self) -> bool:
        """Whether the row's times count. One repeat can have met a busy machine although another was measured."""
        return "adjusted.latency_ms" in self.result.figures

    @property
    def cost(self) -> Interval | None:
        """The cost of a million samples or tokens, if the machine has a price."""
        return cost_per_million(self.result, self.job) if self.is_measured else None

    @property
    def speed(self) -> Interval | None:
        """The samples per second or, under load, the highest rate that holds the limit."""
        if self.is_under_load:
            return self.job.load.highest_rate if self.job.load else None
        return self.job.throughput


@dataclass(frozen=True)
class Decided:
    """A decision with its results and races.

    The results have gained the decision's figures and tags, under the names in docs/reference.md.
    """

    decision: Decision
    results: list[Result]
    races: list[Race]  # The oldest comes first.

    @classmethod
    def of(cls, decision: Decision, results: Sequence[Result], races: Sequence[Race] = ()) -> "Decided":
        """Return the decision with these results, which must be those that it was made on."""
        machines = machine_names(results)
        judged: dict[str, tuple[Judgement, MachineDecision]] = {}
        for on in decision.machines:
            for job in on.jobs:
                for result_id in job.result_ids:
                    judged[result_id] = (job, on)
        tagged = []
        for result in results:
            if result.id in judged:
                job, on = judged[result.id]
                result = _with_judgement(result, job, on, decision)
            else:
                facts = {"machine": machines.get(result.id), "decision": "unmeasured", "decision.reason": result.reason}
                result = _with_facts(result, facts)
            if decision.search:
                dropped = None if result.facts["decision"] == "ship" else result.facts.get("decision.reason")
                facts = {"search.stage": decision.search.steps.get(result.id), "search.dropped": dropped}
                result = _with_facts(result, facts)
            tagged.append(result)
        return cls(decision, tagged, races_of(results, races))

    @property
    def done(self) -> list[Result]:
        """The results of the jobs that finished."""
        return [result for result in self.results if result.outcome == "done"]

    @property
    def is_under_load(self) -> bool:
        """Whether the jobs are judged at a rate of requests."""
        return bool(self.decision.limits.rate)

    @property
    def speed_heading(self) -> str:
        """The heading of a column or an axis that shows the rows' `speed`."""
        if not self.is_under_load:
            return "samples/s"
        return "highest rate, /s" if self.decision.limits.max_latency_ms else "capacity, /s"

    def result(self, result_id: str) -> Result:
        """Return the result that has this id."""
        return next(result for result in self.results if result.id == result_id)

    def rows(self, on: MachineDecision | None = None) -> list[Row]:
        """Return the configurations of one machine, or of all, in the decision's order."""
        by_id = {result.id: result for result in self.results}
        machines = [on] if on else self.decision.machines
        return [
            Row(job, self._with_known_scores(by_id[job.result_id], job), machine.machine, self.is_under_load)
            for machine in machines
            for job in machine.jobs
        ]

    def _with_known_scores(self, result: Result, job: Judgement) -> Result:
        """Return a search's original with its scores, which only the jobs that were compared with it have measured."""
        if not (self.decision.search and job.is_original):
            return result
        scores = {}
        for other in self.done:
            if other.settings["input_shape"] == result.settings["input_shape"]:
                for metric in other.metrics:
                    if f"reference.{metric.name}" in other.figures:
                        scores[metric.name] = other.figures[f"reference.{metric.name}"]
        return replace(result, figures=scores | result.figures)

    def judgement_of(self, result_id: str) -> tuple[Judgement, MachineDecision]:
        """Return the judgement of a finished job, and the decision on its machine."""
        return next((job, on) for on in self.decision.machines for job in on.jobs if result_id in job.result_ids)


def decision_figures(result: Result, job: Judgement) -> dict[str, float]:
    """Return the figures of a job that only a decision knows: adjusted times, and drops against another input size."""
    figures: dict[str, float] = {}
    if result.id == job.result_id or result.id not in job.too_busy_ids:
        for name, figure in (("latency_ms", job.latency_ms), ("throughput", job.throughput), ("speedup", job.speedup)):
            if figure:
                figures |= figure.figures(f"adjusted.{name}")
        if cost := cost_per_million(result, job):
            figures |= cost.figures("cost_per_million")
    if job.loss.is_resized and not result.settings["screening"]:
        for score in job.loss.scores.values():
            figures |= score.figures(is_headline=score in job.loss.headline[:1])
    return figures


def _with_judgement(result: Result, job: Judgement, on: MachineDecision, decision: Decision) -> Result:
    """Return the result with the decision's tags and figures. Of several repeats, only one is marked to ship."""
    status: Status = job.status
    reason = answer(on, decision.limits) if status == "ship" else why_words(job)
    if result.id != job.result_id:
        if result.id in job.too_busy_ids and status != "rejected":
            status, reason = "unmeasured", TOO_BUSY
        elif status == "ship":
            status, reason = "tie", "it is another run of the configuration that ships"
    facts = {"machine": on.machine, "decision": status, "decision.reason": reason}
    result = _with_facts(
        result, {**facts, "raced": "true" if job.was_raced else None, "winner": WINNER if status == "ship" else None}
    )
    return replace(result, figures=result.figures | decision_figures(result, job))


def _with_facts(result: Result, facts: dict[str, str | None]) -> Result:
    """Return the result with these facts added, except those that are empty."""
    return replace(result, facts=result.facts | {name: value for name, value in facts.items() if value})
