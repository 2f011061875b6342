"""What the rounds do differently for a model that generates."""

from dataclasses import replace

from pipeline.measure.clocks import Call
from pipeline.scenarios.rounds.rounds import TimingRecord
from pipeline.workload import Workload

# ONNX Runtime's threads spin for up to 50 ms after a step. They are left to, since the next step needs them.
SPINNING_MS = 60.0


def as_answers(record: TimingRecord, workload: Workload) -> TimingRecord:
    """Return the record with a call for the first token in each turn, on the same prompts and by the same clock.

    Answers never overlap, even on an accelerator, since each step waits for the token of the one before.
    """
    one_token = workload.replace(new_tokens=1)

    def first_token_of_round(round_index: int) -> Call:
        return one_token.bind(workload.inputs_of_round(round_index))

    return replace(
        record,
        warms_up_in_one_call=True,
        first_token_of_round=first_token_of_round,
        lead_in_ms=SPINNING_MS if record.lead_in_ms else 0,
        warms_caches=False,
        overlaps=False,
    )
