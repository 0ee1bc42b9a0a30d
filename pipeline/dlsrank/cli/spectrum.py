"""The commands spectrum."""

import typer

commands = typer.Typer()
