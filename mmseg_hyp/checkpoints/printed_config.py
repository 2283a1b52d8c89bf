"""Reading the config that MMEngine prints into a checkpoint, without running it."""

import ast
from typing import Any

_KEYS = (
    'task',
    'model',
    'data_preprocessor',
    'train_dataloader',
    'test_dataloader',
    'val_evaluator',
    'test_evaluator',
)
#: What :func:`parse_printed_config`, and a use of its result, raise on other text.
PARSING_ERRORS = (LookupError, ValueError, TypeError, SyntaxError, AttributeError)


class _DictCallsToLiterals(ast.NodeTransformer):
    def visit_Call(self, call: ast.Call) -> ast.AST:
        if getattr(call.func, 'id', '') != 'dict' or call.args:
            return call
        keys: list[ast.expr | None] = [ast.Constant(keyword.arg) for keyword in call.keywords]
        return ast.Dict(keys, [self.visit(keyword.value) for keyword in call.keywords])


def parse_printed_config(text: str) -> dict[str, Any]:
    """Return the keys that describe a model, from assignments of literals and ``dict(...)``."""
    settings = {}
    for statement in ast.parse(text).body:
        if isinstance(statement, ast.Assign):
            name = getattr(statement.targets[0], 'id', '')
            if name in _KEYS:
                settings[name] = ast.literal_eval(_DictCallsToLiterals().visit(statement.value))
    return settings
