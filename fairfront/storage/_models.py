"""Fitted models to and from their records."""

import math
from dataclasses import asdict
from typing import Any

from fairfront.data.columns import Column
from fairfront.data.containers import plain
from fairfront.data.encoding import Encoder
from fairfront.data.reading import Reading
from fairfront.errors import InputError
from fairfront.hypotheses.features import FeatureMap, Inputs
from fairfront.hypotheses.models import Fitted
from fairfront.hypotheses.records import restore
from fairfront.storage import _schema as schema


def storable(value: Any, role: str) -> Any:
    """A group or a label, if JSON can give it back with its type."""
    if isinstance(value, tuple):
        return tuple(storable(item, role) for item in value)
    value = plain(value)
    if type(value) in (str, int, bool) or (type(value) is float and math.isfinite(value)):
        return value
    raise InputError(
        f"Cannot save the {role} {value!r}, of type {type(value).__name__}. A file holds text, "
        "finite numbers, booleans and tuples of those. Convert the column, for example with "
        ".astype(str), and fit again."
    )


def write_model(model: Fitted) -> dict[str, Any]:
    return {"kind": "model", "inputs": write_inputs(model.inputs), "model": model.record()}


def read_model(inputs: Inputs, saved: schema.Part) -> Any:
    return restore(Fitted, inputs, saved.kind, saved.params)


def write_inputs(inputs: Inputs) -> dict[str, Any]:
    encoder = inputs.encoder
    encoding = {
        "columns": [_write_column(column) for column in encoder.columns],
        "match_by": "name" if encoder.named else "position",
        "groups": [storable(group, "group") for group in encoder.groups],
        "use_group": encoder.use_group,
    }
    return {"encoding": encoding, "features": inputs.features.record()}


def read_inputs(saved: schema.Inputs) -> Inputs:
    encoding, features = saved.encoding, saved.features
    columns, named = tuple(map(_read_column, encoding.columns)), encoding.match_by == "name"
    encoder = Encoder(columns, named, tuple(encoding.groups), encoding.use_group)
    return Inputs(encoder, restore(FeatureMap, encoder, features.kind, features.params))


def _write_column(column: Column) -> dict[str, Any]:
    reading = asdict(column.reading) | {"missing_codes": list(column.reading.missing_codes)}
    shared = {"name": column.name, "reading": reading}
    if column.levels is None:
        own = {"fill": column.average[0], "missing_indicator": column.flags_missing}
        return {"type": "number", **shared, **own, "range": column.span and list(column.span)}
    levels, unseen = list(column.levels), list(column.average)
    return {"type": "category", **shared, "levels": levels, "unseen": unseen}


def _read_column(saved: schema.NumberColumn | schema.CategoryColumn) -> Column:
    how = saved.reading
    reading = Reading(tuple(how.missing_codes), how.unit, how.decimal, how.words_are_missing)
    if isinstance(saved, schema.NumberColumn):
        span = (saved.range[0], saved.range[1]) if saved.range else None
        return Column(saved.name, (saved.fill,), None, saved.missing_indicator, reading, span)
    return Column(saved.name, tuple(saved.unseen), tuple(saved.levels), reading=reading)
