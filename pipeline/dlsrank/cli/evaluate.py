"""The commands evaluate."""

import typer

commands = typer.Typer()
