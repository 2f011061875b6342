"""Does pruning pay? Accuracy and paired speed-up of each method on a pretrained ResNet-18."""

import sys
import tempfile

from benchmarks.photos import MODEL, photos_parser
from benchmarks.product import sweep
from benchmarks.table import Targets
from pipeline import Result
from pipeline.driver.report.figures import speedup_words

# prune, method, recovery
CELLS = [
    (0.6, "magnitude", "none,batchnorm,finetune"),
    (0.6, "global", "none,batchnorm"),
    (0.5, "2of4", "none,batchnorm"),
    (0.3, "channels", "batchnorm,finetune"),
    (0.6, "channels", "none"),
]


def main() -> int:
    parser = photos_parser(__doc__)
    parser.add_argument("--only", choices=sorted({method for _, method, _ in CELLS}), help="one method's rows")
    args = parser.parse_args()
    photos = args.photos
    common = (*MODEL, f"data.eval={photos}/eval", f"data.calibration={photos}/calibration", "batch_size=1")
    found: dict[tuple[float, str, str], Result] = {}
    print("| prune | method | recovery | weights removed | top-1 | speed-up | recovery, s |\n" + "| --- " * 7 + "|")
    with tempfile.TemporaryDirectory() as folder:
        for share, method, recoveries in (cell for cell in CELLS if args.only in (None, cell[1])):
            for result in sweep(folder, *common, f"prune={share}", f"prune_method={method}", f"recovery={recoveries}"):
                recovery, figures = result.settings["recovery"], result.figures
                found[share, method, recovery] = result
                print(
                    f"| {share} | {method} | {recovery} | {figures['pruned_fraction']:.3f} | {figures['top1']:.1f} "
                    f"| {speedup_words(result.speedup)} | {figures.get('recovery.seconds', 0):.0f} |",
                    flush=True,
                )
    print(f"\nDense: top-1 {figures['reference.top1']:.1f}")

    targets = Targets()
    for cell, least in {
        (0.6, "magnitude", "batchnorm"): 60,
        (0.6, "magnitude", "finetune"): 85,
        (0.3, "channels", "finetune"): 75,
    }.items():
        if cell in found:
            top1 = found[cell].figures["top1"]
            targets.add(f"top-1, {' '.join(map(str, cell))}", f"{top1:.1f}", f"at least {least}", top1 >= least)
    if tuned := found.get((0.6, "magnitude", "finetune")):
        sparsity = tuned.stages[-1].sparsity
        targets.add("sparsity after fine-tuning", f"{sparsity:.3f}", "0.600", round(sparsity, 3) == 0.6)
    if narrowed := found.get((0.6, "channels", "none")):
        speedup = narrowed.speedup
        targets.add("speed-up, 0.6 channels", speedup_words(speedup), "at least 1.7", speedup.estimate >= 1.7)
    return targets.report()


if __name__ == "__main__":
    sys.exit(main())
