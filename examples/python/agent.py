from collections.abc import Iterator

from fondaco import Ask, Turn, serve


def order(text: str, turn: Turn) -> Iterator[str]:
    """Takes an order for a drink."""
    if turn.saved is None:
        turn.save(text)
        raise Ask("Small or large?")
    for word in f"One {text} {turn.saved}, coming up.".split():
        yield f"{word} "


serve(order)
