"""Fitted models to and from their records."""

import math
from typing import Any

import numpy as np

from fairfront.data.columns import Column
from fairfront.data.containers import plain
from fairfront.data.encoding import Encoder
from fairfront.errors import InputError
from fairfront.hypotheses.correction.model import CorrectedModel
from fairfront.hypotheses.models import LinearModel, Model, TableModel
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


def write_model(model: Model) -> schema.SavedModel:
    return schema.SavedModel(inputs=write_inputs(model), predictor=write_predictor(model))


def read_model(saved: schema.SavedModel) -> Model:
    return ModelReader(saved.inputs).read(saved.predictor)


def write_correction(model: CorrectedModel) -> schema.SavedCorrection:
    return schema.SavedCorrection(
        score_coefficient=model.score_coef,
        lowest_score=model.score_limits[0],
        highest_score=model.score_limits[1],
        shift=write_model(model._shift),
    )


def read_correction(saved: schema.SavedCorrection) -> CorrectedModel:
    shift = read_model(saved.shift)
    assert isinstance(shift, LinearModel)
    return CorrectedModel(shift, saved.score_coefficient, (saved.lowest_score, saved.highest_score))


def write_inputs(model: Model) -> schema.Inputs:
    encoder = model._encoder
    encoding = schema.Encoding.model_validate(
        {
            "columns": [_write_column(column) for column in encoder.columns],
            "match_by": "name" if encoder.named else "position",
            "groups": [storable(group, "group") for group in encoder.groups],
            "use_group": encoder.use_group,
        }
    )
    cells = model._cells.tolist() if isinstance(model, TableModel) else None
    return schema.Inputs(encoding=encoding, table_cells=cells)


def _write_column(column: Column) -> schema.NumberColumn | schema.CategoryColumn:
    if column.levels is None:
        return schema.NumberColumn(
            name=column.name, fill=column.average[0], missing_indicator=column.flags_missing
        )
    return schema.CategoryColumn(
        name=column.name, levels=list(column.levels), unseen=list(column.average)
    )


def write_predictor(model: Model) -> schema.Predictor:
    if type(model) is LinearModel:
        return schema.LinearPredictor(
            link=model._link,
            coefficients=model.coef.tolist(),
            centre=model._centre.tolist(),
            value_at_centre=model._offset,
        )
    if type(model) is TableModel:
        return schema.TablePredictor(scores=model._scores.tolist(), default=model._base_rate)
    raise InputError(
        f"Cannot save this {type(model).__name__}. Pass a model that fairfront fitted."
    )


class ModelReader:
    """Builds the models of one file, which share its encoder and table cells."""

    def __init__(self, inputs: schema.Inputs) -> None:
        encoding = inputs.encoding
        self._encoder = Encoder(
            tuple(_read_column(column) for column in encoding.columns),
            encoding.match_by == "name",
            tuple(encoding.groups),
            encoding.use_group,
        )
        self._cells = np.array(inputs.table_cells or [])

    def read(self, saved: schema.Predictor) -> Model:
        if isinstance(saved, schema.TablePredictor):
            return TableModel(self._encoder, self._cells, np.array(saved.scores), saved.default)
        coef, centre = np.array(saved.coefficients), np.array(saved.centre)
        return LinearModel(self._encoder, coef, centre, saved.value_at_centre, saved.link)


def _read_column(saved: schema.NumberColumn | schema.CategoryColumn) -> Column:
    if isinstance(saved, schema.NumberColumn):
        return Column(saved.name, (saved.fill,), flags_missing=saved.missing_indicator)
    return Column(saved.name, tuple(saved.unseen), tuple(saved.levels))
