"""Start MLflow's UI on loopback, and print a link to the runs table."""

from contextlib import suppress

from pipeline.core.errors import UserError
from pipeline.driver.cli import exit_codes
from pipeline.driver.cli.display import err, warn
from pipeline.driver.cli.options import add_store_flags, command_parser, existing_store
from pipeline.driver.tracking.store import save_view
from pipeline.driver.tracking.ui import DEFAULT_PORT, HOST, free_port, serving
from pipeline.driver.tracking.view import charts_link, runs_link

_KEEPING_THE_VIEW = (
    'To keep these columns after a reload or Back, press "Override saved view" there once. '
    "To see more of them, close MLflow's side panels."
)


def main(arguments: list[str]) -> int:
    """Serve the UI until it is interrupted. For a server's store, only print the link."""
    parser = command_parser("ui", __doc__)
    add_store_flags(parser)
    parser.add_argument("--port", type=int, help=f"default: the first free one from {DEFAULT_PORT}")
    args = parser.parse_args(arguments)
    port = free_port(args.port)
    store = existing_store(args)
    try:
        save_view(store)
    except UserError as error:
        warn(f"The runs table may open without its columns. {error}")
    if store.location.is_server:
        print(runs_link(str(store.location), store.experiment_id))
        err.print(_KEEPING_THE_VIEW)
        return exit_codes.DONE
    err.print("Starting MLflow's UI")
    with suppress(KeyboardInterrupt), serving(store.location, port) as server:
        print(runs_link(f"http://{HOST}:{port}", store.experiment_id), flush=True)
        err.print(f"Its charts: {charts_link(f'http://{HOST}:{port}', store.experiment_id)}")
        err.print(f"{_KEEPING_THE_VIEW}\nCtrl-C stops it.")
        return exit_codes.FAILED if server.wait() else exit_codes.DONE
    return exit_codes.DONE
