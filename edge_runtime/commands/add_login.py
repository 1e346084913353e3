"""`damsight-edge add-login`."""

from pathlib import Path

import click

from edge_runtime.actions.action import ROLES, Role


@click.command()
@click.argument("name")
@click.option(
    "--file",
    type=click.Path(dir_okay=False, path_type=Path),
    required=True,
    help="The file that the site file names as `logins_file`.",
)
@click.option(
    "--role",
    type=click.Choice(ROLES),
    help="A viewer only looks. A reader also enters readings and acknowledges. An engineer may do everything.  "
    "[default: the login's present role, or engineer]",
)
def command(name: str, file: Path, role: Role | None) -> None:
    """Give a person a login to the page, or a new password or role."""
    from edge_runtime.web.logins import add_login

    role = add_login(file, name, click.prompt("Password", hide_input=True, confirmation_prompt=True), role)
    click.echo(
        f"{name} can log in now, as {role}. If systemd passes the file as a credential, restart the service first."
    )
