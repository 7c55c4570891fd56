"""A formula as terms. formulaic parses it, and is never asked to evaluate anything."""

from __future__ import annotations

import re
from typing import NamedTuple

from expfam.errors import needs
from expfam.regression.design.expressions import (
    AS_FACTOR,
    AS_OFFSET,
    Expression,
    Tree,
    Variable,
    parsed,
)

Term = tuple[Variable, ...]  # the variables that it multiplies


class Formula(NamedTuple):
    """What stands on each side of the tilde."""

    target: Variable  # None where the left side is empty
    terms: tuple[Term, ...]
    offset: Variable
    has_intercept: bool


def is_formula(text: object) -> bool:
    """Whether it is written as one."""
    return isinstance(text, str) and "~" in text


def read_formula(text: str) -> Formula:
    """Main effects come first, and then interactions by their degree, as in R."""
    parsing = needs("formulaic.parser", "formula")
    text = re.sub(r"\bas\.factor\(", "C(", text)
    parser = parsing.DefaultFormulaParser(feature_flags={"twosided"})
    try:
        _check_operators([(str(token), token.kind.value) for token in parser.get_tokens(text)])
        sides = parser.get_terms(text)
    except (needs("formulaic.errors", "formula").FormulaicError, SyntaxError) as error:
        reason = str(error).split("\n")[0]
        raise ValueError(f"Cannot read the formula {text!r}: {reason}") from None

    def terms_of(side: str) -> list[list[tuple[str, str]]]:
        terms = getattr(sides, side, ())
        return [[(each.expr, each.eval_method.value) for each in term.factors] for term in terms]

    left, right = terms_of("lhs"), terms_of("rhs") or terms_of("root")
    if sum(map(len, left)) > 1:
        raise ValueError(f"The formula {text!r} needs one target before the ~")
    terms, offsets = [], []
    for term in right:
        if term == [("1", "literal")]:
            continue
        tree = parsed(term[0][0]) if term[0][1] == "python" else None
        if len(term) == 1 and isinstance(tree, tuple) and tree[0] == AS_OFFSET and len(tree) == 2:
            offsets.append((term[0][0].removeprefix("offset(")[:-1], tree[1]))
        else:
            terms.append(tuple(_variable(*factor) for factor in term))
    return Formula(
        _variable(*left[0][0]) if left else None,
        tuple(sorted(terms, key=len)),
        _total(offsets),
        [("1", "literal")] in right,
    )


def _check_operators(tokens: list[tuple[str, str]]) -> None:
    """Refuse what a formula would take in another sense than it was meant."""
    if any(text == "." and kind != "name" for text, kind in tokens):
        raise ValueError("A formula cannot have a dot for all the other columns. Name them.")
    if ("|", "operator") in tokens:
        raise ValueError(
            "A formula has no |. For the second part of a zero-inflated model, use "
            "Mixture(weights_on=); for a fit of each group, by=."
        )
    for place, (text, kind) in enumerate(tokens):
        if kind != "operator" or text not in ("**", "^"):
            continue
        base = _operand_ending(tokens[:place])
        kinds = [own_kind for _, own_kind in base]
        if "value" in kinds or kinds.count("name") + kinds.count("python") < 2:
            shown = "".join(own for own, _ in base)
            raise ValueError(
                f"In a formula {shown}{text}2 would mean {shown} alone, crossed with itself. "
                f"For a power, write I({shown}**2)."
            )


def _operand_ending(tokens: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """The last token, or the last brackets with all that they hold."""
    depth = 0
    for place, token in reversed(list(enumerate(tokens))):
        depth += (token == (")", "context")) - (token == ("(", "context"))
        if depth <= 0:
            return tokens[place:]
    return tokens


def _variable(text: str, method: str) -> Variable:
    if method == "literal":
        raise ValueError(f"A term of a formula cannot be the constant {text}. Write I(2 * x).")
    if method == "lookup":
        return text
    tree = parsed(text)
    if isinstance(tree, tuple) and tree[0] == "cbind":
        raise ValueError('Give the successes as the target, and Binomial(trials="column")')
    if isinstance(tree, tuple) and tree[0] == "Surv":
        raise ValueError("Give the time as the target, and pass event= to fit")
    if isinstance(tree, tuple) and tree[0] == AS_FACTOR and len(tree) > 2:
        raise ValueError("C() takes one column. To choose the reference, list it first in levels=.")
    return tree if isinstance(tree, str) else Expression(text, tree)


def _total(offsets: list[tuple[str, Tree]]) -> Variable:
    if not offsets:
        return None
    (text, tree), *others = offsets
    for other_text, other in others:
        text, tree = f"{text} + {other_text}", ("+", tree, other)
    return tree if isinstance(tree, str) else Expression(text, tree)
