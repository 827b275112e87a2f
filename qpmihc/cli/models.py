"""`qpmihc models`."""

import textwrap


def command() -> None:
    """List the bundled models: what they find, what they learned from, and their terms."""
    from qpmihc.models.folder import bundled_models

    for model in bundled_models():
        card = model.card
        classes = ", ".join(
            each.name + (" (areas)" if each.kind == "areas" else "") for each in card.classes
        )
        facts = [card.description, f"Classes: {classes}", f"Methods: {', '.join(card.methods)}"]
        if card.denominator:
            facts.append(f"Shares are of: {card.denominator}")
        print(
            f"{card.name} ({card.task}, {card.pixel_size_um:g} µm a pixel, {len(model.weights) / 1e6:.1f} MB)"
        )
        for fact in facts:
            print(
                textwrap.fill(
                    fact, 100, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False
                )
            )
        print()
