"""fruitjet address"""

import click


@click.command("address")
def command() -> None:
    """Show the service's address again, with a QR code for a phone.

    \b
    Example: fruitjet address
    """
    from fruitjet.runtime.service.access import last_address

    print_address(*last_address())


def print_address(host: str, port: int) -> None:
    from fruitjet.runtime.service.access import is_loopback, page_addresses

    addresses = page_addresses(host, port)
    if not is_loopback(host):
        import segno

        # Coloured spaces are dark on light in any terminal, and need no UTF-8 locale on the board.
        for row in segno.make_qr(addresses[0], error="L").matrix_iter(border=2):
            click.echo("".join(click.style("  ", bg="black" if dark else "bright_white") for dark in row), color=True)
    for address in addresses:
        click.echo(f"Open {address}")
