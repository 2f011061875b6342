"""Show what the cache of conversions, recovered models and predictions holds, or empty it."""

import time
from pathlib import Path

from pipeline.core.cache_bound import BYTES_PER_GB, entries_in, is_used_by_another
from pipeline.core.errors import UserError
from pipeline.core.settings import Settings
from pipeline.driver.analysis.grouping import grouped
from pipeline.driver.cli import exit_codes, options
from pipeline.driver.cli.display import out
from pipeline.driver.report.table import Table
from pipeline.driver.report.terminal_table import print_table


def main(arguments: list[str]) -> int:
    """Print the cache's entries by kind, or remove them all."""
    parser = options.command_parser("cache", __doc__)
    parser.add_argument("--clear", action="store_true", help="remove every entry")
    parser.add_argument("--folder", type=Path, default=Path(Settings.cache_folder), help="default: %(default)s")
    parser.add_argument("--json", action="store_true", help="print JSON")
    args = parser.parse_args(arguments)
    root = args.folder.expanduser()
    entries = entries_in(root)
    if args.clear:
        if is_used_by_another(root):
            raise UserError(f"Another command is using {root}. Clear it once that has ended.")
        for entry in entries:
            entry.remove()
    total = sum(entry.size for entry in entries)
    kinds = {
        kind: {"entries": len(alike), "bytes": sum(entry.size for entry in alike), "used_at": alike[-1].used_at}
        for kind, alike in grouped(entries, lambda entry: entry.kind).items()
    }
    if args.json:
        options.print_json({"folder": str(root.absolute()), "bytes": total, "kinds": kinds, "cleared": args.clear})
    elif args.clear or not entries:
        out.print(f"Removed {total / 1e6:,.1f} MB from {root}." if entries else f"{root} holds nothing.")
    else:
        print_table(out, Table.of_records([_record(kind, about) for kind, about in kinds.items()], "figure"))
        out.print(
            f"{root} holds {total / BYTES_PER_GB:.2f} GB. After each sweep or search, the least recently used entries "
            f"go until it is within cache_limit_gb, which is {Settings.cache_limit_gb:g} by default."
        )
        if "recovered" in kinds:
            out.print(
                "A pruned model in `recovered` may not be made again exactly, so export it before you clear this."
            )
    return exit_codes.DONE


def _record(kind: str, about: dict[str, float]) -> dict[str, str]:
    last_used = time.strftime("%Y-%m-%d %H:%M", time.localtime(about["used_at"]))
    return {
        "kind": kind,
        "entries": str(about["entries"]),
        "MB": f"{about['bytes'] / 1e6:,.1f}",
        "last used": last_used,
    }
