"""The commands reviewers and submatrix."""

import typer

commands = typer.Typer()
