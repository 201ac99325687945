"""The base class of likelihoods and penalties."""

import copy
import dataclasses
from typing import Any, Self, dataclass_transform

import jax


@dataclass_transform(frozen_default=True)
class ParameterTree:
    """Makes each subclass a frozen dataclass and a pytree, so that its fields may be traced.

    A field declared with `dataclasses.field(metadata={"static": True})` is not traced.
    """

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, init="__init__" not in vars(cls))(cls)
        fields = dataclasses.fields(cls)  # type: ignore[arg-type]
        static_names = [field.name for field in fields if field.metadata.get("static")]
        names = [field.name for field in fields if field.name not in static_names]

        def flatten_fields(instance: Any) -> tuple[Any, Any]:
            return [getattr(instance, name) for name in names], tuple(map(vars(instance).get, static_names))

        def unflatten_fields(static_values: Any, values: Any) -> Any:
            instance = object.__new__(cls)  # JAX may pass placeholders, which validation would reject.
            vars(instance).update(zip(static_names + names, (*static_values, *values), strict=True))
            return instance

        jax.tree_util.register_pytree_node(cls, flatten_fields, unflatten_fields)

    def replace_fields(self, **changes: Any) -> Self:
        """Return a copy with other values in some fields, without validating them."""
        result = copy.copy(self)
        result.__dict__.update(changes)
        return result

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the fields, which scikit-learn then lists as nested parameters of an estimator."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}  # type: ignore[arg-type]
