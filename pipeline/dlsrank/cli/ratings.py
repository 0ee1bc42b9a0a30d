"""The commands ingest, split, fetch and info."""

import typer

commands = typer.Typer()
