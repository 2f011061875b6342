"""Is generation as fast as its engines allow, and is its loss measured rightly? On SmolLM2, flan-t5 and Whisper."""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from statistics import median

import torch

from benchmarks.product import timed
from benchmarks.table import Targets
from pipeline import Settings, read_result
from pipeline.core.settings.sections import DataSettings
from pipeline.tasks.common.divergence import divergence
from pipeline.worker.steps.chain import final_workload
from pipeline.worker.steps.environment import prepare_process
from pipeline.workload.generation import prompts_in

SMOLLM = "model=hf/HuggingFaceTB/SmolLM2-135M-Instruct"
NEW_TOKENS, ROUNDS = 32, 11


def searched(folder: Path, minutes: int, *arguments: object) -> dict:
    """Return the manifest of the export that a search ends in, with the seconds that it took."""
    folder.mkdir()
    cost = timed(folder, "optimize", *arguments, "--minutes", minutes, "--output", "shipped")
    return json.loads((folder / "shipped/manifest.json").read_text()) | {"seconds": cost.seconds}


def words(ratio: dict) -> str:
    return f"{ratio['estimate']:.2f}× ({ratio['low']:.2f}–{ratio['high']:.2f})"


def smollm(root: Path, args, targets: Targets) -> None:
    found = searched(root / "smollm", 10, SMOLLM, f"data.eval={args.prompts}/eval.jsonl")
    decision, rise = found["decision"], found["figures"]["perplexity_rise"]
    targets.add("SmolLM2: perplexity rise", f"{rise:.2f}%, with {found['name']}", "under 1", rise < 1)
    for name, key, least in (("later tokens", "token_speedup", 4.5), ("the whole answer", "speedup", 2.7)):
        targets.add(f"SmolLM2: {name}", words(decision[key]), f"at least {least}", decision[key]["estimate"] >= least)
    targets.add("SmolLM2: the first token", words(decision["first_token_speedup"]), "", True)


def others(root: Path, args, targets: Targets) -> None:
    cases = {"google/flan-t5-small": args.prompts / "eval.jsonl", "openai/whisper-tiny": args.speech / "eval"}
    for name, data in cases.items():
        found = searched(root / Path(name).name, 4, f"model=hf/{name}", f"data.eval={data}")
        loss = "no loss" if found["decision"]["exact"] else f"loses {found['figures']['quality_drop']:.2f}"
        targets.add(name, f"{words(found['decision']['speedup'])}, {loss}, with {found['name']}", "an export", True)


def genai_by_hand(folder: Path, threads: int):
    import onnxruntime_genai as genai

    config = genai.Config(str(folder))
    config.overlay(json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": threads}}}}))
    model = genai.Model(config)

    def answer(prompt):
        params, total = genai.GeneratorParams(model), len(prompt) + NEW_TOKENS
        params.set_search_options(max_length=total, min_length=total)
        generator = genai.Generator(model, params)
        generator.append_tokens(prompt.tolist())
        while not generator.is_done():
            generator.generate_next_token()

    return answer


def ctranslate_by_hand(folder: Path, threads: int):
    import ctranslate2

    generator = ctranslate2.Generator(str(folder), intra_threads=threads)
    vocabulary = json.loads((folder / "vocabulary.json").read_text())
    lengths = {"min_length": NEW_TOKENS, "max_length": NEW_TOKENS, "include_prompt_in_result": False}
    return lambda prompt: generator.generate_batch([[vocabulary[token] for token in prompt]], **lengths)


def transformers_by_hand(model):
    lengths = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS, "do_sample": False}
    return lambda prompt: model.generate(torch.as_tensor(prompt)[None].long(), **lengths)


def engines(root: Path, args, targets: Targets) -> None:
    data = DataSettings(eval=f"{args.prompts}/eval.jsonl")
    keys = {"model": SMOLLM.removeprefix("model="), "max_new_tokens": NEW_TOKENS, "batch_size": 1, "data": data}
    settings, _ = prepare_process(Settings(start_folder=str(root), **keys))
    original = final_workload(settings)
    (prompt,) = prompts_in(original.inputs)
    (answer,) = original.decoder.generate([prompt], NEW_TOKENS, stops=False)
    for runtime, by_hand in (("eager", None), ("onnxruntime", genai_by_hand), ("ctranslate2", ctranslate_by_hand)):
        ours = final_workload(replace(settings, runtime=runtime)) if by_hand else original
        if by_hand:
            script = by_hand(ours.engine.files[0].parent, settings.threads)
            rise = 100 * divergence(ours, original, prompt, answer).kl / NEW_TOKENS
            targets.add(f"{runtime} in fp32: perplexity rise", f"{rise:.1g}%", "under 0.01", rise < 0.01)
        else:
            script = transformers_by_hand(original.model.model)
        ratio = paired_ratio(ours.bind(), lambda script=script: script(prompt))
        targets.add(f"{runtime}: time over a script's", f"{ratio:.3f}", "at most 1.05", ratio <= 1.05)


def paired_ratio(ours, theirs) -> float:
    ratios = []
    for round_ in range(ROUNDS):
        seconds = {}
        for call in (ours, theirs) if round_ % 2 else (theirs, ours):
            time.sleep(0.06)  # The other side's threads stop spinning.
            start = time.perf_counter()
            call()
            seconds[call] = time.perf_counter() - start
        ratios.append(seconds[ours] / seconds[theirs])
    return median(ratios)


def memory(root: Path, args, targets: Targets) -> None:
    """Both jobs find the conversion in the cache, which a first one has filled."""
    job = (SMOLLM, f"data.eval={args.prompts}/eval.jsonl", "runtime=ctranslate2", "max_new_tokens=8", "batch_size=1")
    job += ("measure=quick", "tracking.enabled=false")
    _, few, many = (timed(root, *job, f"data.limit={count}").worker_peak_mb for count in (2, 10, 100))
    last = read_result(max(root.glob("outputs/*/result.json")))
    measured = f"{many / few:.3f}, for {last.figures['eval_images']:.0f} prompts"
    targets.add("peak memory, over that for 10 prompts", measured, "at most 1.05", many <= 1.05 * few)


def llama_cpp(root: Path, args, targets: Targets) -> None:
    if args.gguf and shutil.which("llama-bench"):
        command = ["llama-bench", "-m", args.gguf, "-p", "80", "-n", "64", "-t", str(torch.get_num_threads())]
        prompt, later = json.loads(subprocess.check_output([*command, "-o", "json"]))
        measured = f"{prompt['avg_ns'] / 1e6:.0f} ms for 80 tokens, then {later['avg_ns'] / 64e6:.1f} ms a token"
        targets.add("llama-bench, unpaired", measured, "", True)


CASES = {case.__name__: case for case in (smollm, others, memory, engines, llama_cpp)}


def main() -> int:
    parser, targets = argparse.ArgumentParser(description=__doc__), Targets()
    folder = {"type": lambda text: Path(text).absolute(), "required": True}
    parser.add_argument("--prompts", help="a folder with eval.jsonl", **folder)
    parser.add_argument("--speech", help="a folder with eval/, which holds clips and their metadata.csv", **folder)
    parser.add_argument("--gguf", help="SmolLM2 in Q8_0, for llama.cpp's llama-bench, which must be on the PATH")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--keep", type=Path, help="a folder to work in, which is left as it ends")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.cases:
            CASES[name](args.keep or Path(scratch), args, targets)
    return targets.report()


if __name__ == "__main__":
    sys.exit(main())
