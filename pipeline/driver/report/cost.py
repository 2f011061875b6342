"""What a job's work costs, from the price of its machine and its adjusted speed."""

from pipeline.core.results.interval import Interval
from pipeline.core.results.result import Result
from pipeline.driver.decision.record import Judgement

SECONDS_PER_HOUR = 3600


def cost_per_million(result: Result, job: Judgement) -> Interval | None:
    """Return the cost of a million samples, requests or new tokens on a machine that is kept busy, if that is known."""
    price = result.settings.get("price_per_hour")
    rate = job.load.highest_rate if job.load else job.throughput
    if not (price and rate and rate.low > 0):
        return None
    cost = 1e6 * price / SECONDS_PER_HOUR / (result.final.new_tokens or 1)
    return Interval(cost / rate.estimate, cost / rate.high, cost / rate.low)


def costed_unit(result: Result) -> str:
    """Return what a cost is for a million of."""
    return "tokens" if result.final.new_tokens else "samples"
