"""`cachectl dashboard`"""

import html
import os
import signal
import sys
import tempfile
import webbrowser
from contextlib import suppress
from pathlib import Path

import click

from compile_cache.cli.connection import Connection
from compile_cache.cli.options import url_option, value_option


@click.command()
@value_option(
    "--port",
    "PORT",
    "Listen on this port of 127.0.0.1. The default is a free one.",
    click.IntRange(0, 65535),
    default=0,
)
@click.option("--no-browser", is_flag=True, help="Only print the address.")
@url_option
def dashboard(port: int, no_browser: bool, url: str) -> None:
    """Open the dashboard on a server, a folder, a bucket or an archive.

    For all but a server, it runs until you press Ctrl-C, and only its link lets anyone in.
    """
    connection = Connection(url, port=port)
    link = f"{connection.url}/" + f"#token={connection.token}" * connection.is_visit
    click.echo(f"The dashboard is at {link}")
    has_screen = sys.platform == "darwin" or {"DISPLAY", "WAYLAND_DISPLAY"} & {*os.environ}
    with tempfile.TemporaryDirectory(prefix="cachectl-") as folder:
        if has_screen and not no_browser:
            # Other users can read a browser's arguments, so the token goes through a private file.
            page = Path(folder, "dashboard.html")
            page.write_text(f'<meta http-equiv="refresh" content="0;url={html.escape(link)}">')
            webbrowser.open(page.as_uri() if connection.is_visit else link)
        if connection.is_visit:
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            with suppress(KeyboardInterrupt):
                click.echo("Press Ctrl-C to close it.")
                while True:
                    signal.pause()
