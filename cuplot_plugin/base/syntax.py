"""Hashing what a Python file does, so that finished runs still count after a comment is added."""

import ast
import hashlib
from contextlib import suppress
from functools import lru_cache


@lru_cache(256)
def syntax_sha256(source: bytes) -> str:
    """Return the SHA-256 of the source without its comments, docstrings and layout."""
    with suppress(SyntaxError, ValueError):  # Importing the file will report this.
        source = ast.unparse(_WithoutDocstrings().visit(ast.parse(source))).encode()
    return hashlib.sha256(source).hexdigest()


class _WithoutDocstrings(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.Expr | None:
        return None if isinstance(node.value, ast.Constant) else node
