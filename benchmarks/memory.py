"""Is a job's memory flat from 500 to 5,000 evaluation images?"""

import sys
import tempfile
from pathlib import Path

from benchmarks.photos import MODEL, photos_parser
from benchmarks.product import timed
from benchmarks.table import Targets


def main() -> int:
    photos = photos_parser(__doc__).parse_args().photos / "eval"
    peaks = []
    for copies in (1, 10):
        with tempfile.TemporaryDirectory() as folder:
            for copy in range(copies):
                for photo in photos.glob("*/*"):
                    link = Path(folder, "eval", photo.parent.name, f"{copy}-{photo.name}")
                    link.parent.mkdir(parents=True, exist_ok=True)
                    link.symlink_to(photo)
            small = ("input_shape=[3,64,64]", "measure=quick", "tracking.enabled=false")
            peaks.append(timed(folder, *MODEL, "data.eval=eval", *small).worker_peak_mb)
    targets = Targets()
    measured = f"{peaks[1] / peaks[0]:.3f} ({peaks[0]:.0f} MB, then {peaks[1]:.0f} MB)"
    targets.add("the worker's peak with ten times the images", measured, "at most 1.05", peaks[1] <= 1.05 * peaks[0])
    return targets.report()


if __name__ == "__main__":
    sys.exit(main())
