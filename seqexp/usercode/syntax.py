"""A module's top-level statements: what each defines and refers to. Nothing here runs them."""

import ast
import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.util import resolve_name
from typing import Any

Names = tuple[str, ...]
"""A dotted name, in parts."""

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_DEFINITIONS = (*FUNCTIONS, ast.ClassDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_NEVER_ON_IMPORT = ("__name__ == '__main__'", "TYPE_CHECKING", "typing.TYPE_CHECKING")
_INERT = {
    "abstractmethod", "cache", "cached_property", "classmethod", "compile", "contextmanager",
    "dataclass", "dict", "field", "float", "frozenset", "getLogger", "inference_mode", "jit",
    "lru_cache", "namedtuple", "njit", "no_grad", "override", "Path", "property", "range", "script",
    "setter", "staticmethod", "tuple", "TypeVar",
}  # fmt: skip
"""Library functions and decorators that do nothing but return a value."""
_REFLECTION = {"globals", "eval", "exec", "__subclasses__", "__init_subclass__", "__globals__"}
IMPORT_BY_NAME = {
    "import_module", "__import__", "resolve_name", "locate", "instantiate", "get_class",
    "get_method", "get_object", "spec_from_file_location", "SourceFileLoader", "run_path",
}  # fmt: skip
"""Functions that import a module whose name or path is a string."""


@dataclass(frozen=True, eq=False)
class Statement:
    """A top-level statement.

    Attributes:
        name: What it defines, or "" if running it may have any other effect.
        digest: A hash that ignores comments, docstrings, layout and the names of local variables.
        imports: What it imports, also inside functions, as a module and a name in it.
        texts: Its string constants.
        reflects: Whether it can reach a definition without naming it, as `globals()` does.
    """

    name: str
    digest: str
    references: frozenset[Names] = frozenset()
    imports: tuple[tuple[str, Names], ...] = ()
    texts: frozenset[str] = frozenset()
    reflects: bool = False


@dataclass
class Syntax:
    """A parsed module. One that is not Python source is a single statement.

    Attributes:
        aliases: For each imported name, or "*", the modules and the names there that it stands for.
        imports: What the top-level import statements import. Those are not among `statements`.
    """

    tree: ast.Module
    statements: list[Statement] = field(default_factory=list)
    aliases: dict[str, set[tuple[str, Names]]] = field(default_factory=lambda: defaultdict(set))
    imports: list[tuple[str, Names]] = field(default_factory=list)


def digest(value: Any) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


def parse(content: bytes, package: str) -> Syntax:
    """`package` is the one from which the module's relative imports start."""
    try:
        syntax = Syntax(ast.parse(content))
    except (SyntaxError, ValueError):
        return Syntax(ast.Module([], []), [Statement("", digest(content))])
    shadowed = {node.name for node in syntax.tree.body if isinstance(node, _DEFINITIONS)}
    for node in syntax.tree.body:
        is_skipped = isinstance(node, ast.If) and ast.unparse(node.test) in _NEVER_ON_IMPORT
        if _does_nothing(node) or (is_skipped and not getattr(node, "orelse", None)):
            continue
        imports = []
        for name, meaning, imported in _imports(node, package):
            syntax.aliases[name].add(meaning)
            imports.append(imported)
        if isinstance(node, ast.Import | ast.ImportFrom):
            syntax.imports += imports
        else:
            syntax.statements.append(_statement(node, imports, _INERT - shadowed))
    return syntax


def _imports(
    statement: ast.AST, package: str
) -> Iterator[tuple[str, tuple[str, Names], tuple[str, Names]]]:
    """Each name that an import binds, what it stands for, and what is imported for it."""
    for node in ast.walk(statement):
        if isinstance(node, ast.Import):
            for alias in node.names:
                module = alias.name if alias.asname else alias.name.partition(".")[0]
                yield alias.asname or module, (module, ()), (alias.name, ())
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):  # A relative import outside a package.
                module = resolve_name("." * node.level + (node.module or ""), package)
                for alias in node.names:
                    meaning = module, () if alias.name == "*" else (alias.name,)
                    yield alias.asname or alias.name, meaning, meaning


def _statement(node: ast.stmt, imports: list[tuple[str, Names]], inert: set[str]) -> Statement:
    nodes = list(ast.walk(node))
    for function in nodes:
        if isinstance(function, FUNCTIONS):
            _normalise(function)
    references = frozenset(_references(node))
    # A module's `eval` is a method, and its `modules` too.
    hooks = {names[0] for names in references} | {
        w for names in references for w in names if "__" in w
    }
    hooks |= {each.name for each in nodes if isinstance(each, FUNCTIONS) and "__" in each.name}
    has_metaclass = any(isinstance(n, ast.keyword) and n.arg == "metaclass" for n in nodes)
    reads_modules = any(names[:2] == ("sys", "modules") for names in references)
    constants = (each.value for each in nodes if isinstance(each, ast.Constant))
    return Statement(
        name=defined_name(node) if inert.issuperset(_called_on_import(node)) else "",
        digest=digest(_plain(node)),
        references=references,
        imports=tuple(imports),
        texts=frozenset(value for value in constants if isinstance(value, str)),
        reflects=bool(hooks & _REFLECTION) or has_metaclass or reads_modules,
    )


def defined_name(node: ast.AST) -> str:
    """The one name that a definition or a plain assignment binds, or else ""."""
    if isinstance(node, _DEFINITIONS):
        return "" if node.name == "__getattr__" else node.name
    targets = [node.target] if isinstance(node, ast.AnnAssign) else getattr(node, "targets", [])
    is_plain = len(targets) == 1 and not isinstance(node, ast.Delete)
    return getattr(targets[0], "id", "") if is_plain else ""


def _called_on_import(node: ast.AST) -> Iterator[str]:
    """The last name of each thing that is called, and "" for a store into another object."""
    decorators = getattr(node, "decorator_list", [])
    for callee in [node.func] if isinstance(node, ast.Call) else decorators:
        if not isinstance(callee, ast.Call):
            yield getattr(callee, "attr", getattr(callee, "id", ""))
    if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
        yield ""
    is_deferred = isinstance(node, (*FUNCTIONS, ast.Lambda))
    for child in [node.args, *decorators] if is_deferred else ast.iter_child_nodes(node):  # type: ignore[attr-defined]
        yield from _called_on_import(child)


def _references(node: ast.AST) -> Iterator[Names]:
    """The dotted names in the code. One that starts at an expression has "" as its first part."""
    attributes: list[str] = []
    while isinstance(node, ast.Attribute):
        attributes.insert(0, node.attr)
        node = node.value
    if attributes or isinstance(node, ast.Name):
        yield getattr(node, "id", ""), *attributes
    for child in ast.iter_child_nodes(node):
        yield from _references(child)


def _normalise(function: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
    """Number the local variables, and drop annotations that neither seqexp nor decorators read."""
    nodes = [node for statement in function.body for node in ast.walk(statement)]
    arguments = [node for node in ast.walk(function.args) if isinstance(node, ast.arg)]
    if not function.decorator_list:
        function.returns = None
        for argument in arguments if function.name != "__init__" else ():
            argument.annotation = None
    # A name that something other than an assignment binds stays as it is.
    kept = {argument.arg for argument in arguments}
    for node in nodes:
        if isinstance(node, (*_DEFINITIONS, ast.Global, ast.Nonlocal, ast.Match)):
            return
        if isinstance(node, ast.Name) and node.id in ("locals", "vars", "eval", "exec"):
            return
        if isinstance(node, ast.arg | ast.ExceptHandler | ast.alias):
            kept.update(re.findall(r"\w+", ast.unparse(node).partition(":")[0]))
    assigned = dict.fromkeys(name for each in function.body for name in _assigned(each))
    numbers = {name: str(n) for n, name in enumerate(name for name in assigned if name not in kept)}
    for node in nodes:
        if isinstance(node, ast.Name):
            node.id = numbers.get(node.id, node.id)


def _assigned(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    elif not isinstance(node, (*_COMPREHENSIONS, ast.Lambda)):
        for child in ast.iter_child_nodes(node):
            yield from _assigned(child)


def _does_nothing(node: Any) -> bool:
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_docstring or isinstance(node, ast.Pass)


def _plain(node: Any) -> Any:
    """The tree as lists. Unlike `ast.dump`, this is the same in every version of Python."""
    if isinstance(node, list):
        return [_plain(item) for item in node if not _does_nothing(item)]
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.JoinedStr):
        return [_plain(part) for part in node.values if getattr(part, "value", None) != ""]
    if not isinstance(node, ast.AST):
        return node
    fields = [(name, _plain(value)) for name, value in ast.iter_fields(node)]
    return [type(node).__name__, *(item for item in fields if item[1] not in (None, []))]
