"""Reading the YAML form of a hierarchy."""

from collections.abc import Iterator

import yaml

from mmseg_hyp.errors import InputError

#: Groups above a class, at most. WordNet, the deepest tree in common use, has under 20.
MAX_DEPTH = 32

Branch = tuple[str, ...]


def parse_branches(document: bytes | str) -> list[Branch]:
    """Return each class's path from the top: its groups, then its own name.

    This walks YAML's node graph. Loaded values would have turned ``no`` and ``1`` into other
    types, dropped a repeated key, and expanded aliases.
    """
    try:
        root = yaml.compose(document, Loader=yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise InputError(f'not valid YAML: {error}') from None
    except RecursionError:
        raise InputError(f'the tree is nested deeper than {MAX_DEPTH} groups') from None
    if root is None or isinstance(root, yaml.ScalarNode):
        raise InputError('expected lines such as "vehicle: [car, truck]"')
    return list(_branches(root, (), set(), set()))


def _branches(
    node: yaml.Node, above: Branch, visited: set[int], groups: set[Branch]
) -> Iterator[Branch]:
    line = f'line {node.start_mark.line + 1}'
    if id(node) in visited:
        raise InputError(f'{line}: an alias repeats this entry, but a class has only one place')
    visited.add(id(node))
    if len(above) > MAX_DEPTH:
        raise InputError(f'{line}: the tree is nested deeper than {MAX_DEPTH} groups')

    if isinstance(node, yaml.ScalarNode):
        yield (*above, _name(node))
    elif not node.value:
        owner = f'the group {above[-1]!r}' if above else 'the tree'
        raise InputError(f'{line}: {owner} has no classes')
    elif isinstance(node, yaml.SequenceNode):
        for child in node.value:
            yield from _branches(child, above, visited, groups)
    else:
        for key, children in node.value:
            path = (*above, _name(key))
            if path in groups:
                raise InputError(f'line {key.start_mark.line + 1}: {path[-1]!r} is repeated')
            groups.add(path)
            if children.value == '':  # "sky:" with nothing below it is a class
                yield path
            else:
                yield from _branches(children, path, visited, groups)


def _name(node: yaml.Node) -> str:
    if not isinstance(node, yaml.ScalarNode) or not node.value.strip():
        raise InputError(f'line {node.start_mark.line + 1}: expected a name')
    return ' '.join(node.value.split())
