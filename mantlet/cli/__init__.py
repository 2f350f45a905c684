"""The `mantlet` command."""


def main() -> None:
    from mantlet.cli.app import app

    app(prog_name="mantlet")
