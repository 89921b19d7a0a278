"""A notebook's parameters, checked."""

import ast
from collections.abc import Collection
from typing import Any

from pdisco._support.errors import PdiscoError, nearest


def parameters(namespace: dict[str, Any], known: Collection[str]) -> dict[str, Any]:
    """The values of the `known` parameters in a notebook's `globals()`; any other is refused.

    Papermill itself only warns of a misspelt parameter, and runs on.
    """
    injected = [cell for cell in namespace.get("In", []) if cell.startswith("# Parameters\n")]
    for node in ast.walk(ast.parse("\n".join(injected))):
        if isinstance(node, ast.Assign) and (name := ast.unparse(node.targets[0])) not in known:
            raise PdiscoError(f"There is no parameter {name}. {nearest(name, known)}")
    return {name: namespace[name] for name in known}
