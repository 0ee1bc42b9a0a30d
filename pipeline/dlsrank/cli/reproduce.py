"""The commands reproduce."""

import typer

commands = typer.Typer()
