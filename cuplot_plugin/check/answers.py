"""Answering the check's three questions in sentences, from its record."""

from typing import Any

from cuplot_plugin.check.labels import Gain
from cuplot_plugin.check.recall import greatest_loss, hardest_hit, rows_of
from cuplot_plugin.check.verdict import SOURCE

_GIVE_LABELS = "Give --reference class folders that the model was not trained on."


def class_name(record: dict[str, Any], label: int) -> str:
    if label < 0:
        return "no number"
    return record["class_names"][label] if record["class_names"] else f"class {label}"


def three_answers(record: dict[str, Any], chosen: int) -> dict[str, str]:
    return {
        "Has it drifted?": _drift(record),
        "How much was lost?": _loss(record),
        "How much can be won back?": _gain(record, chosen),
    }


def describe_gain(record: dict[str, Any], index: int) -> str:
    """Describe the gain that labels have measured, with any class that pays for it."""
    gain = record["candidates"][index]["gain"]
    text = f"{gain['estimate']:+z.1f} points ({Gain(**gain).interval('+')})."
    if row := greatest_loss(rows_of(record), index):
        text += (
            f" Of the {row.images} labelled as {class_name(record, row.label)}, it finds "
            f"{row.found[index]}, and the unadapted model {row.found[SOURCE]}."
        )
    return text


def _drift(record: dict[str, Any]) -> str:
    if record["drifted"] is None:
        return "Unknown. Give --reference a folder of the model's usual images."
    if record["drifted"]:
        return f"Yes: {', '.join(record['changes'])}."
    return "No, but the mix of classes has changed." if record["class_mix_changed"] else "No."


def _loss(record: dict[str, Any]) -> str:
    usual, now = record["reference_accuracy"], record["candidates"][SOURCE].get("accuracy")
    if now is None:
        return f"Unknown. {_GIVE_LABELS}"
    text = f"Accuracy is {now:.1f}%" if record["all_labelled"] else f"Accuracy is about {now:.0f}%"
    if usual is None:
        text += f". What it was is unknown. {_GIVE_LABELS}"
    else:
        text += f", and was {usual:.1f}% on the reference."
    if not record["all_labelled"]:
        return f"{text} That is an estimate without labels, and may be too high."
    if row := hardest_hit(record):
        was = dict(record["reference_recall"]).get(row.label)
        text += (
            f" The model finds {row.found[SOURCE]} of {row.images} images of "
            f"{class_name(record, row.label)}"
        )
        text += "." if was is None else f", and found {was:.0%} on the reference."
    return text


def _gain(record: dict[str, Any], chosen: int) -> str:
    source, candidate = record["candidates"][SOURCE], record["candidates"][chosen]
    if chosen == SOURCE:
        return "Nothing that this check can show."
    if record["labelled"]:
        text = describe_gain(record, chosen)
        if record["all_labelled"] and (row := hardest_hit(record)):
            name = class_name(record, row.label)
            text += f" It then finds {row.found[chosen]} of the {row.images} images of {name}."
        return text
    if "accuracy" not in candidate:
        return f"Adapting changes {candidate['changed']} answers. Label to_label.csv to measure it."
    before, after = source["accuracy"], candidate["accuracy"]
    return f"By the same estimate, accuracy goes from {before:.0f}% to {after:.0f}%."
