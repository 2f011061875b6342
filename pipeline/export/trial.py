"""Run as a script in an export's folder: its own check, then the calls that a file lists. It imports none of ours."""

import gc
import pickle
import runpy
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any


def main(calls_file: Path) -> None:
    """Replace the calls in the file with their answers, or with the words of what each raised."""
    loader = runpy.run_path("load.py", run_name="__main__")
    answers: dict[str, Any] = {}
    for name, given in pickle.loads(calls_file.read_bytes()).items():
        try:
            if name == "raw":
                predictor = loader["load"](raw=True)
                answers[name] = [_outputs_behind_the_answer(predictor, item) for item in given]
            else:
                outputs = loader["predict"](*loader["from_arrays"](given))
                answers[name] = [[loader["to_array"](output) for output in outputs]]
        except Exception as error:
            first_line = str(error).strip().partition("\n")[0]
            answers[name] = f"{type(error).__name__}: {first_line[:300]}"
    calls_file.write_bytes(pickle.dumps(answers))


def _outputs_behind_the_answer(predictor: Any, item: Any) -> list[Any]:
    """Have the predictor answer a raw item, and return the outputs of the model's first call.

    Those are compared and not the answer, since a decoded answer can turn on rounding.
    """
    if hasattr(predictor, "prompts_of"):
        # A model that generates is checked by its prompt and its first new token.
        prompt = predictor.prompts_of(item)[0]
        return [prompt, predictor.answers([prompt], 1)[0]]
    calls = []

    def recording(arrays: list[Any]) -> list[Any]:
        calls.append(predictor.on_arrays(arrays))
        return calls[-1]

    replace(predictor, on_arrays=recording, batch_size=1)([item])
    return calls[0]


if __name__ == "__main__":
    gc.set_threshold(50_000)  # Collections during imports and at exit would take much of this script's time.
    main(Path(sys.argv[1]))
    gc.freeze()
