"""The group that `synth ratings` and `synth table` join."""

import typer

synth = typer.Typer(help="Write seeded synthetic data of any size.", no_args_is_help=True)
