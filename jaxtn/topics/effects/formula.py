"""Formulas in R's notation, translated for formulaic, which evaluates their expressions as Python."""

import ast
import re
from numbers import Number
from typing import Any

import formulaic
import numpy as np
import pandas as pd
from formulaic.parser.types import Factor, Term
from formulaic.transforms import TRANSFORMS, basis_spline, natural_cubic_spline, stateful_transform
from scipy import sparse

# A string, an operator or prefix of R, or a column name, which may be quoted, or followed by a method call.
_TOKEN = re.compile(
    r"""'[^']*' | "[^"]*" | \^ | \bas\.(?=\w+\() | `([^`]+)` | \bQ\(\s*['"](.+?)['"]\s*\)
        | (?<![\w.]) (?!(?:np|contr)\. | (?:True|False|None|TRUE|FALSE|Treatment|Sum|Poly|Helmert|Diff)\b)
          ([^\W\d][\w.]*?) (?= \.\w+\s*\( | (?![\w.] | \s*\( | \s*=(?!=)))""",
    re.VERBOSE,
)
_MAX_SMOOTH_DOF = 10  # The default of stm's s().


@stateful_transform
def _build_natural_spline(x: Any, df: int = 1, knots: Any = None, _state: Any = None) -> Any:
    """Return a basis with the span of R's ns(), whose knots are quantiles of all the values."""
    knots = np.quantile(x, np.arange(1, df) / df) if knots is None else knots
    knots = _state.setdefault("inner_knots", np.setdiff1d(knots, [np.min(x), np.max(x)]))
    return natural_cubic_spline(x, knots=knots, constraints="center", _state=_state) if len(knots) else x


@stateful_transform
def _build_smooth(x: Any, df: int | None = None, _state: Any = None) -> Any:
    """Return the B-spline basis of stm's s()."""
    df = _state.setdefault("df", df or min(_MAX_SMOOTH_DOF, len(np.unique(x)) - 1))
    return basis_spline(x, df, degree=min(df, 3), _state=_state)


_R_NAMES = {
    "factor": TRANSFORMS["C"],
    "relevel": lambda x, ref: TRANSFORMS["C"](x, TRANSFORMS["Treatment"](ref)),
    "numeric": lambda x: x.astype(float),
    "ns": _build_natural_spline,
    "s": _build_smooth,
    "c": lambda *values: list(values),
    "ifelse": lambda test, yes, no: pd.Series(np.where(test, yes, no)),
    "sd": lambda x: np.std(x, ddof=1),
    "mean": np.mean,
    "median": np.median,
    "sqrt": np.sqrt,
    "TRUE": True,
    "FALSE": False,
}


class Formula(ast.NodeTransformer):
    """A right-hand side. Its columns get identifiers, so that their names cannot clash with a function's.

    Attributes:
        identifiers: for each column name in the formula, such as "birth year", its identifier.
    """

    def __init__(self) -> None:
        self.identifiers: dict[str, str] = {}
        self._context, self._display_names = dict[str, Any](TRANSFORMS | _R_NAMES), dict[str, str]()

    def parse_text(self, text: str) -> None:
        """Read the terms and the column names."""
        self._parsed: Any = formulaic.Formula(_TOKEN.sub(self._translate_token, text))
        if not isinstance(self._parsed, formulaic.SimpleFormula):
            raise ValueError(
                "pass only the right-hand side of the ~, as the outcomes are the topic shares, and pass any "
                "clusters as cluster= (--cluster)"
            )
        if not self.identifiers:
            raise ValueError("it names no column")

    def fit_matrix(self, data: pd.DataFrame) -> sparse.csc_matrix:
        """Return the model matrix. This fixes the knots, the levels, and summaries such as `age.mean()`."""
        self._data = data.rename(columns=self.identifiers)
        terms = [Term(map(self._translate_factor, term.factors)) for term in self._parsed]
        options = {"context": self._context, "output": "sparse", "na_action": "raise"}
        matrix = formulaic.model_matrix(formulaic.SimpleFormula(terms), self._data, **options)
        self.spec = matrix.model_spec
        return matrix

    def compute_matrix(self, data: pd.DataFrame) -> np.ndarray:
        """Return the model matrix of other rows."""
        data = data.rename(columns=self.identifiers)
        return self.spec.get_model_matrix(data, context=self._context).toarray()

    def is_categorical(self, name: str) -> bool:
        """Return whether the column `name` is part of a categorical factor, such as `factor(wave)`."""
        return any(self.identifiers[name] in factor.expr for factor in self.spec.factor_contrasts)

    def restore_names(self, text: object) -> str:
        """Undo the translation in the name of a term or coefficient, or in an error message."""
        result = str(text)
        for names in (self._display_names, {value: key for key, value in self.identifiers.items()}):
            for name in sorted(names, key=len, reverse=True):
                result = result.replace(name, names[name])
        return result

    def _translate_token(self, match: re.Match[str]) -> str:
        if match.lastindex:
            return self.identifiers.setdefault(match[match.lastindex], f"_column{len(self.identifiers)}_")
        return {"^": "**", "as.": ""}.get(match[0], match[0])

    def _translate_factor(self, factor: Factor) -> Factor:
        if factor.eval_method is not Factor.EvalMethod.PYTHON:
            return factor
        expression = ast.unparse(self.visit(ast.parse(factor.expr, mode="eval")))
        self._display_names[expression] = factor.expr
        return Factor(expression, eval_method="python")

    def visit_Call(self, node: ast.Call) -> ast.AST:
        """Replace a call that summarizes the documents by its value, which other rows must not change."""
        value = eval(ast.unparse(self.generic_visit(node)), self._context | dict(self._data))
        is_array = isinstance(value, Number) or type(value) in (np.ndarray, pd.Series)
        if not is_array or np.shape(value)[:1] == (len(self._data),):
            return node
        self._context[name := f"_constant{len(self._context)}_"] = value
        return ast.Name(name)

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        """Follow R's arithmetic, in which booleans add as numbers, and a power does not overflow."""
        self.generic_visit(node)
        if isinstance(node.op, ast.Add | ast.Sub | ast.Pow):
            node.left = ast.BinOp(ast.Constant(1.0 if type(node.op) is ast.Pow else 1), ast.Mult(), node.left)
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        """Reject `a > 1 & b`, which Python and R group differently."""
        operators = [getattr(operand, "op", None) for operand in (node.left, *node.comparators)]
        if any(isinstance(operator, ast.BitAnd | ast.BitOr) for operator in operators):
            raise ValueError("a comparison next to & or | needs parentheses, as in I((a > 1) & (b < 2))")
        return self.generic_visit(node)
