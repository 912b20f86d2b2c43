"""Notes for the person who waits. Standard output belongs to the command."""


def say(note: str) -> None:
    from rich.console import Console

    Console(stderr=True).print(note, style="dim", markup=False, highlight=False, soft_wrap=True)
